"""The native side of a snapshot, on 2,000 files in 100 folders."""

import os
import random
import time

import pytest

from threadkeep import _core
from threadkeep.files.snapshots import BATCH_BYTES, Omit
from threadkeep.limits import DEFAULT_FILE_BYTES


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root, chance = tmp_path_factory.mktemp("tree"), random.Random(0)
    (root / ".gitignore").write_text("*.log\nbuild/\n")
    for number in range(2000):
        path = root / f"folder{number % 100}" / f"file{number}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"value_{line} = {chance.getrandbits(20)}\n" for line in range(200)))
    time.sleep(0.1)  # what has only just been written is read again by every scan
    return os.fsencode(root)


def snapshot(tree, earlier=None):
    scan = _core.Scan(tree, [b""], Omit.IGNORED, earlier, DEFAULT_FILE_BYTES, [])
    while scan.listing is None:
        scan.read(BATCH_BYTES).rows(None, set())
    return scan.listing


def test_first_snapshot(benchmark, tree):
    assert benchmark(snapshot, tree).state(b"folder0/file0.py")[2] > 0


def test_snapshot_of_an_unchanged_tree(benchmark, tree):
    earlier = snapshot(tree)
    assert benchmark(snapshot, tree, earlier).top == earlier.top


def test_loading_a_stored_snapshot(benchmark, tree):
    scan = _core.Scan(tree, [b""], Omit.IGNORED, None, DEFAULT_FILE_BYTES, [])
    stored = {bytes.fromhex(address): block for address, _, block in scan.read(1 << 40).rows(None, set())}

    def pages(hash):
        payload = _core.unpack_block(stored[hash])
        _, links, start = _core.parse_object(payload)
        return [payload] if start < len(payload) else [page for link in links for page in pages(link)]

    assert benchmark(_core.Listing, scan.listing.top, pages(scan.listing.top)).changes(scan.listing) == []


def test_comparing_snapshots(benchmark, tree):
    earlier = snapshot(tree)
    assert benchmark(earlier.changes, snapshot(tree, earlier)) == []


def test_diff_of_a_long_file(benchmark):
    lines = [b"line %d\n" % number for number in range(20_000)]
    edited = [line if number % 100 else b"edited\n" for number, line in enumerate(lines)]
    assert benchmark(_core.diff_hunks, b"".join(lines), b"".join(edited)).count(b"+edited") == 200
