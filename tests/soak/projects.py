"""A project as a subject: a token is a finished turn, and the files follow from the tokens."""

import random
from contextlib import suppress

import threadkeep
from tests.soak.subjects import Subject, exchange, exchanges_in, text

PATHS = ["a.txt", "b.txt", "src/c.txt", "src/deep/d.txt", "docs/e.txt"]


def files_after(tokens):
    files = {}
    for token in tokens:
        chance = random.Random(token)
        removed, *written = chance.sample(PATHS, 3)
        files.pop(removed, None)
        files |= {path: text(f"{token}-{path}") for path in written}
    return files


class Project(Subject):
    is_shared = False
    is_in_backups = False  # its folder is not

    def __init__(self, name, folder):
        super().__init__(name)
        self._folder = folder / name
        self._folder.mkdir()

    def session(self, db):
        return super().session(db.for_project(self._folder))

    def add(self, db, token):
        tokens, session = [*self.read(db), token], self.session(db)
        question, reply = exchange(token)
        with session.run():
            session.append(question)
            with session.track():
                self._edit(files_after(tokens))
            session.append(reply)
        kept = random.Random(token).randrange(max(0, len(tokens) - 3), len(tokens))
        session.rewind(kept + 1)
        assert self._checked(session) == tokens[:kept], "a rewind went to another turn"
        session.redo()
        assert self._checked(session) == tokens, "a redo did not bring all back"

    aadd = None  # a cancelled rewind would go on changing the folder under the next call

    def read(self, db):
        """Takes back every rewind, and then rewinds a turn that never got its reply."""
        session = self.session(db)
        with session.run():  # fences what a killed worker still has on its way
            pass
        with suppress(threadkeep.NotFound):
            while True:
                session.redo()
        if len(session.messages()) % 2:
            session.rewind(-1, force=True)
        return self._checked(session)

    def _files(self):
        paths = [path for path in self._folder.rglob("*") if path.is_file()]
        return {str(path.relative_to(self._folder)): path.read_text("utf-8", "replace") for path in paths}

    def _edit(self, wanted):
        present = self._files()
        for name in present.keys() - wanted.keys():
            (self._folder / name).unlink()
        for name, content in wanted.items() - present.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_text(content, "utf-8")

    def _checked(self, session):
        tokens = exchanges_in(session.messages())
        wrong = {name for name, _ in self._files().items() ^ files_after(tokens).items()}
        assert not wrong, f"these files do not match the conversation: {sorted(wrong)}"
        return tokens
