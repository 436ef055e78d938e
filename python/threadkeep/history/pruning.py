"""Removing checkpoints without changing what the others read back as."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from operator import itemgetter

from threadkeep._core import Numbers
from threadkeep.history import pauses
from threadkeep.history.checkpoints import STRAND_PREFIX, delta_histories
from threadkeep.history.draft import Draft
from threadkeep.history.entries import ROOT, Checkpoint, Entry, Key, Page, Record, Writes
from threadkeep.history.manifest import CARD_LANE
from threadkeep.history.thread import Thread
from threadkeep.history.transcript import HEAD_RECORD, Lists, announce, head_lists, read_cards
from threadkeep.store.threads import drop_run

BATCH_CHECKPOINTS = 16
SWEEP_GROWTH = 1.25
STAND_IN_SUFFIX = "~"
REMOVED_RUNS = "removed runs"
GREGORIAN_US = 12_219_292_800 * 10**6  # from 1582, where UUIDs start counting, to 1970

_TIMED_ID = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-")


def prune(draft: Draft, keep: int) -> None:
    """Keeps each namespace's newest `keep` checkpoints, and frees the items that only the others needed."""
    _keep_newest(draft, keep)
    draft.sweep()
    draft.note_removal(erases=False)


def prune_old(draft: Draft, keep: int | None, before_us: int | None) -> int:
    """Removes the checkpoints that are not among the newest `keep`, and those from before a time.

    Each namespace's latest stays. Returns how many went, and changes nothing if that is none.
    """
    page = draft.thread.everything()
    if removed := count_old(draft.thread, keep, before_us):
        keep_only(draft, page, *_newest(page, keep, before_us))
        draft.thread.unpruned = 0
        draft.sweep()
        draft.note_removal(erases=False)
    return removed


def count_old(thread: Thread, keep: int | None, before_us: int | None) -> int:
    page = thread.everything()
    listed = sum(not checkpoint.hidden for checkpoint in page.checkpoints.values())
    return listed - len(_newest(page, keep, before_us)[0])


def prune_when_due(draft: Draft, keep: int) -> None:
    """The same, but seldom enough that its cost per step does not grow with the thread."""
    thread = draft.thread
    if thread.unpruned >= max(keep, BATCH_CHECKPOINTS):
        _keep_newest(draft, keep)
        if sum(segment.size for segment in thread.manifest.segments) >= SWEEP_GROWTH * thread.manifest.swept_bytes:
            draft.sweep()


def _keep_newest(draft: Draft, keep: int) -> None:
    page = draft.thread.everything()
    keep_only(draft, page, *_newest(page, keep, None))
    draft.thread.unpruned = 0


def _is_before(id: str, time_us: int | None) -> bool:
    """LangGraph's ids are UUIDs of version 6, which begin with their time. Any other id is of no known age."""
    if time_us is None or not (parts := _TIMED_ID.match(id)):
        return False
    return int("".join(parts.groups()), 16) // 10 - GREGORIAN_US < time_us


def _newest(page: Page, keep: int | None, before_us: int | None) -> tuple[dict[Key, Checkpoint], list[Writes]]:
    spaces: dict[str, list[Checkpoint]] = {}
    for (ns, id), checkpoint in sorted(page.checkpoints.items(), key=itemgetter(0), reverse=True):
        if not checkpoint.hidden:
            kept = spaces.setdefault(ns, [])
            if not kept or (len(kept) != keep and not _is_before(id, before_us)):
                kept.append(checkpoint)
    oldest = {ns: kept[-1].id for ns, kept in spaces.items()}
    # A subgraph's call has a namespace of its own, which ends with the root checkpoint that made it.
    finished = {ns for ns, kept in spaces.items() if ":" in ns and "" < kept[0].root < oldest.get(ROOT, "")}
    survivors = {(c.ns, c.id): c for ns, kept in spaces.items() if ns not in finished for c in kept}
    # Writes can arrive before their checkpoint, so those of an id that is still to come are kept.
    writes = [
        entry
        for (ns, id), entries in page.writes.items()
        if (ns, id) in survivors
        or ((ns, id) not in page.checkpoints and ns not in finished and id > oldest.get(ns, ""))
        for entry in entries
    ]
    return survivors, writes


def remove_runs(draft: Draft, runs: Collection[int]) -> None:
    """Takes out what these runs stored, but for what other runs have built on."""
    thread = draft.thread
    page, head = thread.everything(), head_lists(thread)
    visible = {key: checkpoint for key, checkpoint in page.checkpoints.items() if not checkpoint.hidden}
    latest = set(dict(sorted(visible)).items())

    def is_resumed(key: Key) -> bool:  # another run is paused on it
        return key in latest and any(writes.run and writes.run not in runs for writes in page.writes.get(key, ()))

    survivors = {key: c for key, c in visible.items() if c.run not in runs or is_resumed(key)}
    parents = {(checkpoint.ns, checkpoint.parent) for checkpoint in survivors.values()}
    writes = [
        entry
        for key, entries in page.writes.items()
        if key in survivors or key not in page.checkpoints
        for entry in entries
        if entry.run not in runs or key in parents or (key in survivors and survivors[key].run in runs)
    ]
    roots = [checkpoint for checkpoint in survivors.values() if checkpoint.ns == ROOT]
    unwanted = _cards_of_removed_runs(thread, page, runs)
    for root in roots:
        entries = thread.numbers(root.transcript)
        if (rest := entries - (unwanted - thread.numbers(root.context))) != entries:
            survivors[ROOT, root.id] = root._replace(transcript=thread.mirror.write_numbers(rest))
    if not roots and head.transcript:  # what earlier runs said outlives their pruned checkpoints
        said = thread.mirror.write_numbers(thread.numbers(head.transcript) - unwanted)
        page.add(Record(ROOT, HEAD_RECORD, tuple(Lists(said))))  # with a context, it would seed the next run
    keep_only(draft, page, survivors, writes)
    announce(draft, head, head_lists(thread))
    draft.sweep()
    draft.note_removal(erases=True)
    pauses.restate(draft)
    remaining = {checkpoint.run for checkpoint in survivors.values()}
    draft.calls += [drop_run(thread.name, run) for run in runs if run not in remaining]


def _cards_of_removed_runs(thread: Thread, page: Page, runs: Collection[int]) -> Numbers:
    """Those of earlier removals too, which stayed because a later run had built on them.

    `page` gets a record of each run's last card so far, so that an id that is used again is another run.
    """
    earlier = page.records.get((ROOT, REMOVED_RUNS))
    until_ms, numbers = dict(earlier.data) if earlier else {}, thread.lane(CARD_LANE)
    found = {
        number: card
        for number, card in zip(numbers.tolist(), read_cards(thread, numbers), strict=True)
        if card.run in runs or (card.run in until_ms and card.time_ms <= until_ms[card.run])
    }
    last_ms = dict(sorted((card.run, card.time_ms) for card in found.values()))
    page.add(Record(ROOT, REMOVED_RUNS, (), [*last_ms.items()]))
    return Numbers([*found])


def keep_only(draft: Draft, page: Page, survivors: dict[Key, Checkpoint], writes: list[Writes]) -> None:
    """Leaves only these, giving each checkpoint whose parent is gone another."""
    deltas: defaultdict[str, set[str]] = defaultdict(set)
    for checkpoint in page.checkpoints.values():
        deltas[checkpoint.ns].update(checkpoint.deltas)
    orphans: defaultdict[Key, list[Checkpoint]] = defaultdict(list)
    for checkpoint in survivors.values():
        key = (checkpoint.ns, checkpoint.parent or "")
        if key in page.checkpoints and key not in survivors:
            orphans[key].append(checkpoint)
    entries: list[Entry] = [*survivors.values(), *writes, *_needed_records(draft.thread, page, survivors)]
    for key, children in orphans.items():
        channels = {channel for child in children for channel in deltas[child.ns] - child.channels.keys()}
        stand_in = _stand_in(draft.thread, page.checkpoints[key], sorted(channels))
        parent = stand_in[0].id if stand_in else _surviving_ancestor(page, survivors, key)
        entries += [*stand_in, *(child._replace(parent=parent) for child in children)]
    draft.rewrite(entries)


def _stand_in(thread: Thread, parent: Checkpoint, channels: list[str]) -> list[Entry]:
    """One hidden checkpoint with all that delta channels need of `parent` and its ancestors, if they need anything."""
    histories = delta_histories(thread, parent.ns, parent.id, channels)
    seeds = {channel: seed.channels[channel] for channel, (seed, _) in histories.items() if seed}
    pending = [write for history in histories.values() for write in history.writes]
    if not (seeds or pending):
        return []
    ns, id = parent.ns, parent.id if parent.hidden else parent.id + STAND_IN_SUFFIX
    return [
        Checkpoint(ns, id, None, parent.header, b"{}", seeds, channels, hidden=True),
        *(
            Writes(ns, id, write.task, f"{order:010}", 0, False, [(order, write.channel, write.value, None)])
            for order, write in enumerate(pending)
        ),
    ]


def _surviving_ancestor(page: Page, survivors: dict[Key, Checkpoint], key: Key) -> str | None:
    visited = set()
    while key in page.checkpoints and key not in survivors and key not in visited:
        visited.add(key)
        key = (key[0], page.checkpoints[key].parent or "")
    return key[1] if key in survivors else None


def _needed_records(thread: Thread, page: Page, survivors: dict[Key, Checkpoint]) -> Iterator[Record]:
    """All records, but each strand only as far as a surviving checkpoint reads it."""
    lengths: dict[Key, int] = {}
    for checkpoint in survivors.values():
        for name, length in (checkpoint.strands or {}).values():
            key = (checkpoint.ns, STRAND_PREFIX + name)
            lengths[key] = max(length, lengths.get(key, 0))
    for key, record in page.records.items():
        if key in lengths:
            lists = [thread.numbers(value).part(0, lengths[key]) for value in record.encoded]
            yield record._replace(encoded=[thread.mirror.write_numbers(numbers) for numbers in lists])
        elif not record.id.startswith(STRAND_PREFIX):
            yield record
