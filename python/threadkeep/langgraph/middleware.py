"""`db.middleware()`: hands a session's mail to `create_agent` or deepagents before each call of the model.

The hook removes nothing from the inbox. It returns the messages with their tickets, and the saver
acknowledges those in the commit that stores them, so a crash at any point delivers each just once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, TracePolicy, hook_config, omit_payload
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import Runtime

from threadkeep.errors import InvalidInput, NotFound
from threadkeep.history.serializers import wary
from threadkeep.langgraph.appending import as_message
from threadkeep.langgraph.running import CHECKPOINTER
from threadkeep.langgraph.runs import CURSOR, token_in
from threadkeep.langgraph.saver import ThreadkeepSaver
from threadkeep.limits import checked_name
from threadkeep.sessions.inbox import Inbox, Mail
from threadkeep.sessions.lease import HELD

if TYPE_CHECKING:
    from threadkeep.database import Scope

RECALLED = "threadkeep_recalled"
INTERRUPTED = "This call was interrupted, and has no result."

Update = dict[str, Any] | None


class InboxState(AgentState[Any]):
    threadkeep_delivered: NotRequired[Annotated[list[int], PrivateStateAttr]]
    threadkeep_recalled: NotRequired[Annotated[int, PrivateStateAttr]]  # the mail last gone back to the model for


class InboxMiddleware(AgentMiddleware[InboxState, Any]):
    """List it last, so that fresh mail is not summarised before the model has read it."""

    state_schema = InboxState
    trace_policy = TracePolicy(process_inputs=omit_payload)

    def __init__(self, scope: Scope) -> None:
        self._engine, self._tenant = scope._engine, scope._tenant

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: InboxState, runtime: Runtime[Any]) -> Update:
        return self._deliver(state, get_config())

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: InboxState, runtime: Runtime[Any]) -> Update:
        return await self._engine.workers.run(self._deliver, state, get_config())

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: InboxState, runtime: Runtime[Any]) -> Update:
        return self._recall(state, get_config())

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: InboxState, runtime: Runtime[Any]) -> Update:
        return await self._engine.workers.run(self._recall, state, get_config())

    def _deliver(self, state: InboxState, config: RunnableConfig) -> Update:
        inbox, waiting = self._look(config)
        if inbox is None:
            return None
        messages, held = state["messages"], set(state.get("threadkeep_delivered", ()))
        fresh = inbox.take({ticket: mail for ticket, mail in waiting.items() if ticket not in held})
        if _is_first_look(config) and not fresh and _is_answered(messages):
            return {"jump_to": "end"}  # another run got to the mail first
        added = [*_close_calls(messages), *map(_message_in, fresh.values())]
        if fresh:
            return {"messages": added, CURSOR: [ticket for ticket in waiting if ticket in held or ticket in fresh]}
        return {"messages": added} if added else None

    def _recall(self, state: InboxState, config: RunnableConfig) -> Update:
        held = set(state.get("threadkeep_delivered", ()))
        oldest = next((ticket for ticket in self._look(config)[1] if ticket not in held), None)
        # Once for each: a hook ahead of this one, such as a limit on calls, may end every attempt.
        if oldest is None or oldest == state.get(RECALLED):
            return None
        return {"jump_to": "model", RECALLED: oldest}

    def _look(self, config: RunnableConfig) -> tuple[Inbox | None, dict[int, Mail]]:
        """The inbox and its mail. A subagent gets neither, but does stop with its run."""
        configurable = config.get("configurable", {})
        if configurable.get("thread_id") is None:
            return None, {}
        saver, name = configurable.get(CHECKPOINTER), checked_name("thread id", configurable["thread_id"])
        # A saver with a serializer of its own has sealed the mail that was waiting.
        has_own = isinstance(saver, ThreadkeepSaver) and saver._codec.seals and not self._engine.codec.seals
        inbox = Inbox(self._engine, self._tenant, name, wary(saver._codec) if saver and has_own else None)
        try:
            waiting = inbox.read(token_in(config))
        except NotFound:  # its first checkpoint is yet to be stored
            waiting = {}
        return (None, {}) if "|" in configurable.get("checkpoint_ns", "") else (inbox, waiting)


def _message_in(mail: Mail) -> BaseMessage:
    """Mail that LangChain finds fault with is delivered as its text, or it would block all that follows."""
    try:
        return as_message(mail.identified())
    except InvalidInput:
        return as_message({"role": mail.role, "content": mail.text, "id": mail.id})


def _is_first_look(config: RunnableConfig) -> bool:
    lease = HELD.get(token_in(config))
    if lease is None or lease.has_looked:
        return False
    lease.has_looked = True
    return not lease.resume


def _is_answered(messages: Sequence[AnyMessage]) -> bool:
    return not messages or (isinstance(last := messages[-1], AIMessage) and not last.tool_calls)


def _close_calls(messages: Sequence[AnyMessage]) -> list[BaseMessage]:
    """The update that gives results to the last reply's calls, if a crash or a stop left them without."""
    answered, end = set(), len(messages)
    for position in reversed(range(len(messages))):
        message = messages[position]
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif not isinstance(message, AIMessage):
            end = position
        else:
            results: list[BaseMessage] = [
                ToolMessage(INTERRUPTED, tool_call_id=call["id"], name=call["name"], status="error")
                for call in message.tool_calls
                if call["id"] and call["id"] not in answered
            ]
            if results and end < len(messages):
                return [RemoveMessage(REMOVE_ALL_MESSAGES), *messages[:end], *results, *messages[end:]]
            return results
    return []
