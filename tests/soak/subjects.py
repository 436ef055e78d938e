"""Sessions and streams, each as a list of tokens.

A subject has `add(db, token)`, its twin `aadd`, and `read(db)`, which finishes what a crash left as
an application would. `audit(db, tokens)` compares its other views once all is quiet.
"""

import random
from contextlib import closing, suppress
from itertools import islice

import threadkeep

USAGE = {"input_tokens": 3, "output_tokens": 2}


def text(token):
    """What is stored for a token. Some are large enough to fold a log at once."""
    chance = random.Random(token)
    size = chance.choices([10, 400, 4_000, 60_000], [8, 8, 3, 1])[0]
    return f"{token} é漢 {chance.randbytes(size).hex()}"


def token_of(stored):
    token = stored.partition(" ")[0]
    assert stored == text(token), f"the text of {token} has changed"
    return token


def exchange(token):
    return [{"role": "user", "content": text(token)}, {"role": "assistant", "content": f"re {token}"}]


def exchanges_in(messages):
    tokens = [token_of(message.text) for message in messages[::2]]
    assert [message.text for message in messages[1::2]] == [f"re {token}" for token in tokens], "half an exchange"
    return tokens


class Subject:
    is_shared = True  # or else one worker at a time has it
    is_in_backups = True

    def __init__(self, name):
        self.name = name

    def session(self, db):
        return db.session(self.name, create=True)

    def audit(self, db, tokens):
        pass


class Appends(Subject):
    def add(self, db, token):
        self.session(db).append(*exchange(token), usage=USAGE)

    async def aadd(self, db, token):
        await (await self.session(db.aio)).append(*exchange(token), usage=USAGE)

    def read(self, db):
        return exchanges_in(self.session(db).messages())

    def audit(self, db, tokens):
        session = self.session(db)
        assert session.message_count == 2 * len(tokens), "the listing miscounts"
        assert (session.usage().total or 0) == sum(USAGE.values()) * len(tokens), "usage is lost or counted twice"
        for token in tokens[-10:]:
            hits = db.search(token, session=self.name)
            assert len(hits) == 2 or hits.skipped, f"search does not find {token} and its reply"


class Mail(Subject):
    """Each letter is sent twice under one id, and whoever reads delivers what waits."""

    def add(self, db, token):
        for _ in range(2):
            self.session(db).send(text(token), id=token)

    async def aadd(self, db, token):
        session = await self.session(db.aio)
        await session.send(text(token), id=token)
        with suppress(threadkeep.Busy):
            async with session.run() as run:
                await run.receive()

    def read(self, db):
        session = self.session(db)
        with session.run() as run:
            run.receive()
        return [token_of(message.text) for message in session.messages()]

    def audit(self, db, tokens):
        assert not self.session(db).inbox(), "delivered mail is still in the inbox"


class Emits(Subject):
    """A run's events count as acknowledged when it has ended."""

    def add(self, db, token):
        with self.session(db).run() as run:
            run.emit(text(token))

    async def aadd(self, db, token):
        async with (await self.session(db.aio)).run() as run:
            await run.emit(text(token))

    def read(self, db):
        return [token_of(data) for data in _paged(self.session(db).events) if isinstance(data, str)]


class Events(Subject):
    """A token is a batch of one event of each kind, which is stored whole or not at all."""

    def add(self, db, token):
        db.stream(self.name).extend(_batch(token))

    async def aadd(self, db, token):
        await db.aio.stream(self.name).extend(_batch(token))

    def read(self, db):
        events = _paged((stream := db.stream(self.name)).read)
        with closing(stream.follow()) as follower:
            assert [event.data for event in islice(follower, len(events))] == events, "a follower saw other events"
        tokens = [event["token"] for event in events[::3]]
        assert events == [event for token in tokens for event in _batch(token)], "a batch is torn or has changed"
        return tokens


class Produced(Events):
    """Each batch is sent twice under one stamp."""

    def add(self, db, token):
        first, second = (db.stream(self.name).extend(_batch(token), producer=token, seq=0) for _ in range(2))
        assert first == second, "a retry got other ids"

    async def aadd(self, db, token):
        for _ in range(2):
            await db.aio.stream(self.name).extend(_batch(token), producer=token, seq=0)


def _batch(token):
    return [{"token": token, "type": "delta"}, text(token), token.encode()]


def _paged(read):
    page = read()
    events = list(page)
    while not page.up_to_date:
        events += (page := read(page.cursor))
    assert [event.id for event in events] == list(range(1, len(events) + 1)), "the ids have a gap"
    return [event.data for event in events]
