"""`Meter`: a callback that counts the model calls that leave no message in the state, such as summaries."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables import ensure_config

from threadkeep.history.entries import key_of
from threadkeep.history.reports import is_reported, message_charge
from threadkeep.limits import checked_name
from threadkeep.store.sql import now_us
from threadkeep.store.usage import Charge, record_charges

if TYPE_CHECKING:
    from threadkeep.database import Scope


class _Run(NamedTuple):
    thread: str
    user: str = ""
    model: str | None = None


class Meter(BaseCallbackHandler):
    """Charges each model call to the session that its config's `thread_id` names, if it names one.

    A call has the key of the message that it made, so the saver does not count it again. Calls that
    come before a thread's first checkpoint wait until their run ends, since it is for the saver to
    say whose the thread is.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._lock = threading.Lock()
        self._running: dict[UUID, _Run] = {}
        self._waiting: dict[str, list[tuple[Charge, str]]] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def on_chain_start(self, *args: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        if metadata and (thread := metadata.get("thread_id")) is not None:
            with self._lock:
                self._running[run_id] = _Run(str(thread))

    def on_chain_end(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        with self._lock:
            run = self._running.pop(run_id, None)
        if run is not None:
            self._record(run.thread, [])

    def on_llm_start(self, *args: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        settings = {**ensure_config()["configurable"], **(metadata or {})}
        if (thread := settings.get("thread_id")) is not None:
            user = checked_name("user id", settings.get("user_id") or "")
            with self._lock:
                self._running[run_id] = _Run(checked_name("thread id", thread), user, settings.get("ls_model_name"))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        with self._lock:
            run = self._running.pop(run_id, None)
        if run is not None:
            self._record(run.thread, [(_charge(response, run_id, run.model), run.user)])

    on_chat_model_start = on_llm_start
    on_chain_error = on_llm_error = on_chain_end

    def _record(self, thread: str, new: list[tuple[Charge, str]]) -> None:
        engine, tenant = self._scope._engine, self._scope._tenant
        while True:
            with self._lock:
                if not (new or thread in self._waiting):
                    return
                is_last = not self._is_running(thread)
                if not (new or is_last):
                    return
                calls = self._waiting.pop(thread, []) + new
            charges = [charge._replace(model="") if engine.codec.seals else charge for charge, _ in calls]
            if engine.store.run(tenant, record_charges, thread, charges, calls[0][1] if is_last else None):
                return
            with self._lock:
                self._waiting.setdefault(thread, []).extend(calls)
            new = []  # and look again, in case the run ended meanwhile

    def _is_running(self, thread: str) -> bool:
        return any(run.thread == thread for run in self._running.values())


def _charge(response: LLMResult, run_id: UUID, model: str | None) -> Charge:
    # Every candidate of a call repeats the counts of the whole call.
    first = next((generation for candidates in response.generations for generation in candidates), None)
    message, time_ms = getattr(getattr(first, "message", None), "__dict__", {}), now_us() // 1000
    key = key_of(message.get("id") or run_id)
    own = message_charge(key, time_ms, message)
    overall = message_charge(key, time_ms, {"model": model, **(response.llm_output or {})})
    return (own if is_reported(own) else overall)._replace(model=own.model or overall.model)
