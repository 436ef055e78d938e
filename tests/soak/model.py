"""What was acknowledged, and whether a database agrees with it.

Every subject is a list of tokens that only grows. All processes write to one journal before and after
each call, so its order says which calls had ended before another began. A call that was killed,
cancelled or refused is in doubt: it may take effect at any later time, but only once.
"""

import hashlib
import json
import math
import os
import select
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any


def digest(tokens):
    """What a read saw, short enough for the journal."""
    return [len(tokens), hashlib.blake2b(" ".join(tokens).encode(), digest_size=8).hexdigest()]


class Journal:
    """A pipe, which outlives a killed writer and needs no room on the disk."""

    def __init__(self):
        self.source, self._sink = os.pipe()
        os.set_blocking(self.source, False)
        self._unread = b""

    def write(self, *entry):
        line = json.dumps(entry).encode() + b"\n"
        assert len(line) <= select.PIPE_BUF, "a longer line could be mixed with another's"
        os.write(self._sink, line)

    def read(self):
        while select.select([self.source], [], [], 0)[0]:
            self._unread += os.read(self.source, 1 << 16)
        *lines, self._unread = self._unread.split(b"\n")
        return map(json.loads, lines)

    def close(self):
        os.close(self.source)
        os.close(self._sink)


@dataclass
class Call:
    kind: str  # "add", "read", "backup" or "chore"
    subject: str
    token: str
    began: int
    acknowledged: float = math.inf
    result: Any = None


class Model:
    def __init__(self):
        self.problems, self.counts = [], Counter()
        self._calls, self._by_subject = {}, defaultdict(list)
        self._now, self._full_until = 0, -1

    def note(self, event, *details):
        self._now += 1
        match event, details:
            case "begin", (kind, subject, token):
                self._calls[token] = Call(kind, subject, token, self._now)
                self._by_subject[subject].append(self._calls[token])
            case "done", (token, result):
                self._calls[token].acknowledged, self._calls[token].result = self._now, result
                self.counts[f"acknowledged: {self._calls[token].kind}"] += 1
            case "failed", (token, may_be_the_disk, error):
                call = self._calls[token]
                if may_be_the_disk and call.began <= self._full_until:
                    self.counts["calls refused by a full disk"] += 1
                else:
                    self.problems.append(f"{call.subject}: {call.kind} {token} failed: {error}")
            case "disk", (is_full,):
                self._full_until = math.inf if is_full else self._now
                self.counts["full disks"] += is_full
            case "count", (what,):
                self.counts[what] += 1
            case _:
                raise ValueError(f"unknown entry {event!r}")

    def calls(self, kind):
        return [call for call in self._calls.values() if call.kind == kind]

    def judge(self, subject, tokens, copies=()):
        """Holds the subject's final `tokens` against every call. `copies` are backups, each with what it has."""
        adds = {call.token: call for call in self._by_subject[subject] if call.kind == "add"}
        reads = [call for call in self._by_subject[subject] if call.kind == "read" and call.result]
        views = [(call, call.result) for call in reads] + [(call, digest(copied)) for call, copied in copies]
        found = list(_faults_of_writes(adds, tokens)) or list(_faults_of_views(adds, tokens, views))
        self.problems += [f"{subject}: {fault}" for fault in found]
        for call in adds.values():
            if call.acknowledged == math.inf:
                self.counts[f"in doubt: {'stored' if call.token in tokens else 'not stored'}"] += 1


def _faults_of_writes(adds, tokens):
    stored = Counter(tokens)
    yield from (f"lost {token}" for token, call in adds.items() if call.acknowledged < math.inf and not stored[token])
    yield from (f"repeated {token}" for token, times in stored.items() if times > 1)
    yield from (f"invented {token}" for token in stored if token not in adds)
    latest = None
    for call in (adds[token] for token in stored if token in adds):
        if latest and call.acknowledged < latest.began:
            yield f"reordered {call.token}, which was acknowledged before {latest.token} began"
        if not latest or call.began > latest.began:
            latest = call


def _faults_of_views(adds, tokens, views):
    for call, seen in views:
        if seen != digest(tokens[: seen[0]]):
            yield f"{call.kind} {call.token} saw {seen[0]} entries that the final list does not begin with"
        elif missed := [token for token in tokens[seen[0] :] if adds[token].acknowledged < call.began]:
            yield f"{call.kind} {call.token} is stale: it lacks {missed[0]}"
