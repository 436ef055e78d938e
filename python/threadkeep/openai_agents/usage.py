"""The SDK's running total of a run's usage, as one charge for each call that is new."""

from typing import NamedTuple

from agents.usage import RequestUsage, Usage

from threadkeep.history import Draft
from threadkeep.history.entries import ROOT, Record
from threadkeep.sessions.lease import new_token
from threadkeep.store.sql import now_us
from threadkeep.store.usage import UNKNOWN, Charge, charge

RECORD = "agents-sdk/charged"


class Mark(NamedTuple):
    """How much of a run has been charged. It is stored, since a resumed run brings its earlier calls along."""

    requests: int = 0
    reported: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


def _mark(requests: int, reported: list[RequestUsage]) -> Mark:
    return Mark(
        requests, len(reported), sum(one.input_tokens for one in reported), sum(one.output_tokens for one in reported)
    )


class Reading:
    """A run's usage at one moment. `charged` is known if this process has followed the run since its last."""

    def __init__(self, usage: Usage, charged: Mark | None) -> None:
        self._reported, self._charged = list(usage.request_usage_entries), charged
        self.mark = _mark(usage.requests, self._reported)

    def store(self, draft: Draft) -> None:
        charged = self._charged or self._resumed_from(draft)
        if charged == self.mark:
            return
        counts = [_counts(one) for one in self._reported[charged.reported :]]
        counts += [(UNKNOWN,) * 4] * (self.mark.requests - charged.requests - len(counts))
        time_s = now_us() // 1_000_000
        draft.calls += [charge(draft.thread.name, *Charge(new_token(), time_s, "", *one)) for one in counts]
        draft.add(Record(ROOT, RECORD, (), tuple(self.mark)))

    def _resumed_from(self, draft: Draft) -> Mark:
        record = draft.thread.record(ROOT, RECORD)
        stored = Mark(*record.data) if record else Mark()
        goes_on = stored == _mark(min(stored.requests, self.mark.requests), self._reported[: stored.reported])
        return stored if goes_on else Mark()


def _counts(call: RequestUsage) -> tuple[int, int, int, int]:
    cached, reasoning = call.input_tokens_details.cached_tokens, call.output_tokens_details.reasoning_tokens
    return call.input_tokens, call.output_tokens, cached, reasoning
