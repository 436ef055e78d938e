"""LangGraph threads as subjects: a token is a turn that has its answer."""

import random
from functools import cache
from itertools import pairwise

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Command, interrupt

from tests.runs.support import build
from tests.saver.support import pipeline
from tests.soak.subjects import Mail, Subject, text, token_of

CHECKPOINTS_AUDITED = 12


def think(state):
    return {"notes": {"draft": state["messages"][-1].content}}


def answer(state):
    token = token_of(state["messages"][-1].content)
    if random.Random(token).random() < 0.3:
        assert interrupt(token) == "approved"
    return {"messages": [AIMessage(f"re {token}", id=f"re-{token}")]}


def _question(token):
    return {"messages": [HumanMessage(text(token), id=token)]}


def _durability(token):
    return random.Random(f"durability {token}").choice(["sync", "async", "exit"])


def _resumption(state):
    return Command(resume="approved") if state.interrupts else None


def _answered(values):
    """A turn that was cut short may have left its question alone."""
    messages = values.get("messages", [])
    questions = [token_of(message.content) for message in messages if message.type == "human"]
    assert len(set(questions)) == len(questions), "a question is repeated"
    pairs = [(before, message) for before, message in pairwise([None, *messages]) if message.type == "ai"]
    assert all(before and reply.content == f"re {before.id}" for before, reply in pairs), "an answer lacks its question"
    return [before.id for before, _ in pairs]


class Turns(Subject):
    is_shared = False  # two runs of one thread would branch it

    def __init__(self, name, schema, keep):
        super().__init__(name)
        self._compiled, self._keep = pipeline(None, think, answer, schema=schema), keep
        self._config = {"configurable": {"thread_id": name}}

    def _graph(self, db):
        return self._compiled.copy({"checkpointer": db.saver(keep=self._keep)})

    def _settled(self, graph):
        while (state := graph.get_state(self._config)).tasks:
            graph.invoke(_resumption(state), self._config, durability="sync")
        return state.values

    async def _asettled(self, graph):
        while (state := await graph.aget_state(self._config)).tasks:
            await graph.ainvoke(_resumption(state), self._config, durability="sync")
        return state.values

    def add(self, db, token):
        self._settled(graph := self._graph(db))
        graph.invoke(_question(token), self._config, durability=_durability(token))
        self._settled(graph)

    async def aadd(self, db, token):
        await self._asettled(graph := self._graph(db))
        await graph.ainvoke(_question(token), self._config, durability=_durability(token))
        await self._asettled(graph)

    def read(self, db):
        return _answered(self._settled(self._graph(db)))

    def audit(self, db, tokens):
        graph = self._graph(db)
        state = [message.content for message in graph.get_state(self._config).values.get("messages", [])]
        assert [message.text for message in self.session(db).messages()] == state, "transcript and state differ"
        for earlier in graph.get_state_history(self._config, limit=CHECKPOINTS_AUDITED):
            _answered(earlier.values)


@cache
def _agent(db):
    return build(db)


class AgentMail(Mail):
    """Mail that `create_agent` takes through the middleware."""

    async def aadd(self, db, token):
        session = await self.session(db.aio)
        await session.send(text(token), id=token)
        async with session.run() as run:
            await _agent(db).ainvoke({"messages": []}, run.config, durability=_durability(token))

    def read(self, db):
        session = self.session(db)
        with session.run() as run:
            if session.inbox():
                _agent(db).invoke({"messages": []}, run.config)
            return [token_of(message.text) for message in session.messages() if message.role == "user"]

    def audit(self, db, tokens):
        super().audit(db, tokens)
        state = _agent(db).get_state({"configurable": {"thread_id": self.name}}).values.get("messages", [])
        assert [token_of(m.text) for m in state if m.type == "human"] == tokens, "transcript and state differ"
