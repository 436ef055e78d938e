"""Tracking files, against the shadow git repository that coding agents keep: `python -m benches.rewind [FOLDER]`.

The folder, by default this Python's installed packages, is copied first. A `track` takes two snapshots and
commits each; git's side is `git add -A` and `git write-tree`, which sync nothing.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import threadkeep
from benches.timing import elapsed_ms

TURNS = 100


def stored_bytes(folder):
    """Of content alone: the blocks that git's many small files take up come to more."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Shadow:
    def __init__(self, folder, tree):
        self._environment = os.environ | {"GIT_DIR": str(folder), "GIT_WORK_TREE": str(tree)}
        self._environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
        self._tree = tree
        self._git("init")

    def snapshot(self):
        self._git("add", "-A")
        self._git("write-tree")

    def _git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self._tree, env=self._environment, check=True, capture_output=True)


def edit(path, chance):
    lines = path.read_bytes().splitlines(keepends=True)
    lines.insert(chance.randrange(len(lines) + 1), b"# %d\n" % chance.getrandbits(64))
    path.write_bytes(b"".join(lines))


def tracked_ms(session, path, work=lambda: None):
    """The snapshot before and the one after."""
    tracking = session.track(path)
    before = elapsed_ms(tracking.__enter__)
    work()
    return before, elapsed_ms(tracking.__exit__, None, None, None)


def named_file_ms(database, tree):
    with threadkeep.open(database) as db:
        session, chance = db.for_project(tree).session(create=True), random.Random(0)
        (tree / "named.py").write_text("value = 1\n" * 200)
        times = [tracked_ms(session, "named.py", lambda: edit(tree / "named.py", chance)) for _ in range(TURNS)]
    return statistics.median(map(sum, times))


def compare(source, scratch):
    tree, ours, theirs, empty = (scratch / name for name in ("tree", "ours", "git", "empty"))
    shutil.copytree(source, tree, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    ours.mkdir()
    empty.mkdir()
    os.sync()
    files = sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    texts = [path for path in files if b"\0" not in path.read_bytes()]
    print(f"{len(files):,} files, {stored_bytes(tree) / 2**20:,.0f} MiB\n")
    database, shadow, chance = ours / "history.db", Shadow(theirs, tree), random.Random(0)

    with threadkeep.open(database) as db:
        session = db.for_project(tree).session()
        session.append({"role": "user", "content": "Begin."})
        first, _ = tracked_ms(session, ".")
    yield "first snapshot, ms", first, elapsed_ms(shadow.snapshot)
    os.sync()

    with threadkeep.open(database) as db:
        session = db.for_project(tree).session()
        yield "snapshot in a database just opened, ms", tracked_ms(session, ".")[0], elapsed_ms(shadow.snapshot)
    start = stored_bytes(ours), stored_bytes(theirs)  # by now with the reserve, which follows the file's size
    yield "size so far, KiB", *(size / 1024 for size in start)

    with threadkeep.open(database) as db:
        session, times = db.for_project(tree).session(), []
        for turn in range(TURNS):
            session.append({"role": "user", "content": f"Make change {turn}."})
            unchanged = elapsed_ms(shadow.snapshot)
            before, after = tracked_ms(session, ".", lambda: edit(chance.choice(texts), chance))
            changed = elapsed_ms(shadow.snapshot)
            times.append((after, changed, before + after, unchanged + changed))
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    yield "snapshot after a one-file change, ms", *medians[:2]
    yield "both snapshots of a turn, ms", *medians[2:]
    end = stored_bytes(ours), stored_bytes(theirs)
    yield f"growth over {TURNS} turns, KiB", *((last - first) / 1024 for first, last in zip(start, end, strict=True))
    yield "one named file, ms", named_file_ms(database, tree), None
    yield "the same in an empty tree, ms", named_file_ms(scratch / "empty.db", empty), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default=sysconfig.get_path("purelib"))
    source = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(compare(source, Path(scratch)))
    print(f"{'':42}{'threadkeep':>12}{'git':>12}{'ratio':>8}")
    for label, ours, theirs in rows:
        print(f"{label:42}{ours:12,.1f}" + (f"{theirs:12,.1f}{theirs / max(ours, 0.1):7.1f}x" if theirs else ""))


if __name__ == "__main__":
    main()
