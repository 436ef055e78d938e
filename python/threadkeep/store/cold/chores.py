"""Moving threads to the cold tier, keeping it tidy, and giving back the room. Each call does a bounded piece."""

import os
from collections.abc import Iterator

from threadkeep import _core
from threadkeep.errors import Damaged, ThreadkeepError
from threadkeep.limits import DELETE_BATCH
from threadkeep.store.cold import records, tier
from threadkeep.store.cold.records import Upload
from threadkeep.store.cold.tier import Tier
from threadkeep.store.cold.tiered import TieredStore, chore
from threadkeep.store.sql import EVERYONE, now_us
from threadkeep.store.upkeep import read_settings, write_settings

UPLOAD_BYTES = 16 << 20
UPLOADS_AT_ONCE = 8
STALLED_US = 3600 * 10**6
SWEEP_EVERY_US = 7 * 86_400 * 10**6


@chore(writes=True)
def give_back(store: TieredStore, most_bytes: int) -> int:
    """Shrinks the file by up to so many of its free bytes, and returns how many."""
    return store.driver.give_back(max(0, most_bytes))


@chore(writes=False)
def count_writes(store: TieredStore) -> int:
    """Rises by one for each commit of this process, and by far more when one that it waits for has written."""
    return store.commits + (store.driver.outside_writes() << 20)


@chore(writes=False)
def locate_tier(store: TieredStore) -> str:
    """Empty if there is none."""
    return store.run(EVERYONE, records.read_tier).location


@chore(writes=False)
def require_own_tier(store: TieredStore) -> None:
    store.own_tier()


@chore(writes=True)
def adopt_tier(store: TieredStore) -> str:
    adopted, claim = store.tier(), os.urandom(16).hex()
    adopted.claim(claim)  # first, so that at no moment two databases count as the owner
    store.run(EVERYONE, records.claim_tier, claim)
    return adopted.settings.location


@chore(writes=False)
def forget_objects(store: TieredStore) -> None:
    """Has the next reads go to the tier itself."""
    store.forget_objects()


@chore(writes=True)
def archive_threads(store: TieredStore, threads: list[str]) -> tuple[int, int, list[str]]:
    """How many threads and bytes it moved, and which are damaged. Those that are in use meanwhile stay."""
    own, damaged = store.own_tier(), list[str]()
    archived = [upload for batch in _packed(store, threads, damaged) for upload in _upload(store, own, batch)]
    return len(archived), sum(upload.size for upload in archived), damaged


def _packed(store: TieredStore, threads: list[str], damaged: list[str]) -> Iterator[dict[Upload, bytes]]:
    batch: dict[Upload, bytes] = {}
    for thread in dict.fromkeys(threads):
        try:
            version, rows = store.run(EVERYONE, records.read_hot, thread)
            for _, block in rows:
                _core.unpack_block(block)
        except Damaged:
            damaged.append(thread)
            continue
        if rows:
            name, data = tier.pack([(number, block) for number, block in rows])
            batch[Upload(thread, version, name, len(data))] = data
        if sum(map(len, batch.values())) >= UPLOAD_BYTES:
            yield batch
            batch = {}
    if batch:
        yield batch


def _upload(store: TieredStore, own: Tier, batch: dict[Upload, bytes]) -> list[Upload]:
    from concurrent.futures import ThreadPoolExecutor

    uploads = list(batch)
    names = [upload.name for upload in uploads]
    store.run(EVERYONE, records.begin_uploads, uploads)
    try:
        with ThreadPoolExecutor(UPLOADS_AT_ONCE, "threadkeep-upload") as pool:
            list(pool.map(own.write, names, batch.values()))
    except ThreadkeepError:
        store.run(EVERYONE, records.doom_objects, names)
        raise
    archived = store.run(EVERYONE, records.finish_uploads, uploads, own.settings.location)
    if lost := [upload.name for upload in set(uploads).difference(archived)]:
        # If a thread was erased meanwhile, another process may have deleted its object too early, and struck it off.
        own.delete(lost)
        store.delete_doomed()
    return archived


@chore(writes=False)
def count_due_objects(store: TieredStore, retired_before: int) -> int:
    return store.run(EVERYONE, records.count_due, now_us() - STALLED_US, retired_before)


@chore(writes=True)
def delete_due_objects(store: TieredStore, retired_before: int) -> int:
    """One batch. Returns how many."""
    store.own_tier()
    store.run(EVERYONE, records.doom_overdue, now_us() - STALLED_US, retired_before, DELETE_BATCH)
    return store.delete_doomed()


@chore(writes=False)
def find_orphans(store: TieredStore, first: int, end: int, written_before: int) -> list[str]:
    """Under some of the prefixes. A row comes before its object, so one that is listed and then has none never will."""
    own, orphans = store.own_tier(), []
    for prefix in tier.PREFIXES[first:end]:
        if old := {name for name, time_s in own.list(prefix).items() if time_s * 10**6 <= written_before}:
            orphans += sorted(old - store.run(EVERYONE, records.known_objects, prefix))
    return orphans


@chore(writes=False)
def sweep_position(store: TieredStore) -> int | None:
    """The next prefix of a sweep that is due or under way."""
    position, swept_at = store.run(EVERYONE, read_settings, ["sweep_position", "swept_at"])
    return int(position or 0) if position or int(swept_at or 0) + SWEEP_EVERY_US <= now_us() else None


@chore(writes=True)
def sweep_orphans(store: TieredStore, written_before: int, prefixes: int) -> int | None:
    """Dooms the orphans under the next few prefixes, and returns how many. `None` if no sweep is due."""
    if (position := store.run(EVERYONE, sweep_position)) is None:
        return None
    end = min(position + max(1, prefixes), len(tier.PREFIXES))
    if orphans := store.run(EVERYONE, find_orphans, position, end, written_before):
        store.run(EVERYONE, records.doom_objects, orphans)
    is_done = end == len(tier.PREFIXES)
    progress = {"sweep_position": "", "swept_at": str(now_us())} if is_done else {"sweep_position": str(end)}
    store.run(EVERYONE, write_settings, progress)
    return len(orphans)
