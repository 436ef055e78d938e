"""Random mixtures of what can be done to a session, against a list of what it should then hold."""

import random
from contextlib import ExitStack
from datetime import timedelta

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage

import threadkeep
from tests.runs.support import Echo, drain
from tests.sessions.support import SERIALIZERS, config, reply, texts

STEPS = 30
GONE = "[forgotten]"


class Mixture:
    def __init__(self, open_database, kind, seed, *, is_sealed):
        self.open_database, self.kind, self.chance, self.is_sealed = open_database, kind, random.Random(seed), is_sealed
        self.connect()
        self.session = self.db.session(create=True)
        self.held, self.before_rewinds, self.waiting, self.said, self.calls = [], [], [], [], 0

    def connect(self):
        self.db, create = self.open_database(), {"agent": create_agent, "deep": create_deep_agent}.get(self.kind)
        self.agent = create and create(Echo(), [], checkpointer=self.db.saver(), middleware=[self.db.middleware()])

    def word(self):
        self.said.append(f"word{len(self.said)}end")
        return self.said[-1]

    def send(self):
        self.waiting.append(self.word())
        self.session.send(self.waiting[-1])

    def answer(self):
        self.send()
        if self.agent:
            drain(self.agent, self.session)
        else:
            with self.session.run() as run:
                run.receive()
                self.session.append(reply(f"re: {self.waiting[-1]}"))
        self.held += [*self.waiting, f"re: {self.waiting[-1]}"]
        self.waiting, self.before_rewinds, self.calls = [], [], self.calls + 1

    def append(self):
        self.held.append(self.word())
        self.session.append(HumanMessage(self.held[-1]))
        self.before_rewinds = []

    def some_turn(self):
        turns = [turn for turn in self.session.turns() if not turn.pruned]
        return self.chance.choice(turns) if turns else None

    def rewind(self):
        if turn := self.some_turn():
            self.session.rewind(turn)
            self.before_rewinds.append(self.held)
            self.held = self.held[: turn.position]

    def redo(self):
        if self.before_rewinds:
            self.session.redo()
            self.held = self.before_rewinds.pop()

    def fork(self):
        if turn := self.some_turn():
            self.session, self.held = self.session.fork(turn), self.held[: turn.position]
            self.before_rewinds, self.waiting, self.calls = [], [], 0

    def forget(self):
        if self.held:
            message = self.chance.choice(self.session.messages())
            self.session.forget(message.id)
            for held in (self.held, *self.before_rewinds):
                held[message.position] = GONE

    def prune(self):
        self.db.prune(keep_checkpoints=self.chance.choice([1, 8]))
        self.before_rewinds = []

    def archive(self):
        self.db.archive(timedelta(0))

    def export(self):
        exported = self.session.export()
        self.session.delete()
        (self.session,) = self.db.import_(exported)

    def reopen(self):
        self.connect()
        self.session = self.db.session(self.session.id)

    def check(self):
        session = self.session
        session.refresh()
        assert (texts(session), session.message_count, session.status) == (self.held, len(self.held), "idle")
        assert [message["content"] for message in session.context()] == self.held
        assert (session.title, session.usage().calls) == (self.held[0] if self.held else None, self.calls)
        assert [mail.text for mail in session.inbox()] == self.waiting
        if self.agent and (state := self.agent.get_state(config(session.id))).created_at:
            assert ([message.text for message in state.values.get("messages", [])], state.next) == (self.held, ())
        if self.said and not self.is_sealed:
            word = self.chance.choice(self.said)
            assert len(self.db.search(word, session=session.id)) == sum(word in text for text in self.held)


ACTIONS = {"answer": 3, "rewind": 2, "redo": 2} | dict.fromkeys(
    ["send", "append", "fork", "forget", "prune", "archive", "export", "reopen"], 1
)
"""With their weights."""


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("serde", [None, "encrypted"])
@pytest.mark.parametrize("kind", ["plain", "agent", "deep"])
def test_every_reader_agrees_after_each_step(sqlite_url, tmp_path, kind, serde, seed):
    with ExitStack() as opened:

        def open_database():
            options = {"cold": tmp_path / "cold", "serde": serde and SERIALIZERS[serde]()}
            return opened.enter_context(threadkeep.open(sqlite_url, **options))

        mixture = Mixture(open_database, kind, f"{kind} {serde} {seed}", is_sealed=bool(serde))
        for action in ("answer", *mixture.chance.choices([*ACTIONS], [*ACTIONS.values()], k=STEPS)):
            getattr(mixture, action)()
            mixture.check()
        assert mixture.db.check().ok
