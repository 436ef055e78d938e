"""Search in a small database and in a large one, and what its index costs.

python -m benches.search [--messages 10000 1000000] [--session 100] [--corpus chats.jsonl.gz] [--url URL ...]
"""

import argparse
import statistics
import tempfile
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

import threadkeep
from benches import corpus
from benches.timing import elapsed_s

RARE = "zyzzyva"
QUERIES = {"rare word": RARE, "absent word": "quokka", "rare and common": f"{RARE} the", "common word": "the"}
ROUNDS = 40


def fill(db, source, count, per_session):
    """Each message has a word of its own, and three have the rare one. Returns the bytes of text."""
    messages, size = enumerate(cycle(source)), 0
    rare = {count // 4, count // 2, 3 * count // 4}
    for first in range(0, count, per_session):
        batch = [
            {**message, "content": f"{message['content'] or ''} no{n}" + f" the {RARE}" * (n in rare)}
            for n, message in islice(messages, min(per_session, count - first))
        ]
        size += sum(len(message["content"].encode()) for message in batch)
        db.session(f"s{first}", create=True).append(batch)
    return size


def append_and_search(db):
    db.session("s0").append({"role": "user", "content": "one more question"})
    return elapsed_s(db.search, RARE)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--session", type=int, default=100, help="messages in each session")
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--url", nargs="+", help="an empty database for each size, in place of SQLite files")
    options = parser.parse_args()
    source = corpus.read(options.corpus) if options.corpus else corpus.built_in()
    rows, databases = {}, []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for count, url in zip(
            options.messages, options.url or [folder / str(n) for n in options.messages], strict=True
        ):
            with threadkeep.open(url) as db:
                text_bytes = fill(db, source, count, options.session)
            before = 0 if options.url else url.stat().st_size
            with threadkeep.open(url) as db:
                rows.setdefault("first indexing, µs a message", []).append(1e6 * elapsed_s(db.search, RARE) / count)
            if not options.url:
                rows.setdefault("index, % of the text", []).append(100 * (url.stat().st_size - before) / text_bytes)
            databases.append(stack.enter_context(threadkeep.open(url)))
            assert len(databases[-1].search(RARE)) == 3

        def compare(name, measure, rounds=ROUNDS):
            times = [[measure(db) for db in databases] for _ in range(rounds)]
            rows[f"{name}, ms"] = [1000 * statistics.median(column) for column in zip(*times, strict=True)]

        for name, query in QUERIES.items():
            compare(name, lambda db, query=query: elapsed_s(db.search, query))
        compare("rare word after an append", append_and_search)
        compare("deleting a session", lambda db: elapsed_s(db.saver().delete_thread, f"s{options.session}"), rounds=1)
    print(f"{'messages':30}", *(f"{count:>12,}" for count in options.messages), f"{'ratio':>8}")
    for name, values in rows.items():
        print(f"{name:30}", *(f"{value:12.2f}" for value in values), f"{values[-1] / values[0]:8.1f}")


if __name__ == "__main__":
    main()
