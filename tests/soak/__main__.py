"""`python -m tests.soak`: kills workers in mid-write, and checks that nothing acknowledged is lost. Needs Linux.

The seed fixes each worker's choices. How the workers interleave is up to the machine.
"""

import argparse
import asyncio
import gc
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import threadkeep
from tests.soak.backends import BACKENDS
from tests.soak.plants import PLANTS
from tests.soak.rounds import PARTS, Round, subjects_of

KILLS_PER_ROUND = 42
SEALED_EVERY = 4  # rounds
PROBLEMS_SHOWN = 10


def warm_up(parts):
    """Loads all that is imported or compiled on first use, so that no worker has to."""
    with tempfile.TemporaryDirectory() as folder, threadkeep.open(Path(folder, "history.db")) as db:
        for subject in subjects_of(parts, Path(folder)):
            subject.add(db, "first")
            if subject.aadd:
                asyncio.run(subject.aadd(db, "second"))
            subject.audit(db, subject.read(db))
    gc.freeze()


def soak(name, kills, options):
    """Plays rounds on one backend. The first that goes wrong ends the program, and leaves its folder."""
    counts = Counter()
    with BACKENDS[name]() as backend:
        for done in range(0, kills, options.round):
            folder, start = Path(tempfile.mkdtemp(prefix="threadkeep-soak-")), time.monotonic()
            seed, is_sealed = (
                f"{options.seed} {name} {done}",
                (options.seed + done // options.round) % SEALED_EVERY == 0,
            )
            round = Round(backend, folder, seed, options.parts, is_sealed=is_sealed, plant=PLANTS.get(options.plant))
            model = round.play(share := min(options.round, kills - done))
            if model.problems:
                print(*model.problems[:PROBLEMS_SHOWN], sep="\n", flush=True)
                sys.exit(f"{name}: {len(model.problems)} problems with seed {options.seed}; see {folder}")
            print(f"{name}: {done + share} of {kills} kills, clean ({time.monotonic() - start:.0f} s)", flush=True)
            shutil.rmtree(folder)
            counts += model.counts
    return counts


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="in all, shared among the backends")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--round", type=int, default=KILLS_PER_ROUND, help="kills between two audits")
    parser.add_argument("--plant", choices=PLANTS, help="a bug that the run should catch")
    options = parser.parse_args()
    os.environ["LANGSMITH_TRACING"] = "false"
    warm_up(options.parts)
    names = options.backends
    counts = [soak(name, len(range(n, options.kills, len(names))), options) for n, name in enumerate(names)]
    print(f"\n{'':34}", *(f"{name:>9}" for name in [*names, "all"]))
    for what, total in sorted(sum(counts, Counter()).items()):
        print(f"{what:34}", *(f"{count[what]:9,}" for count in counts), f"{total:9,}")
    print("Nothing was lost, repeated or unreadable.")


if __name__ == "__main__":
    main()
