"""Upkeep, which must change no subject."""

from datetime import timedelta

from tests.soak.subjects import exchange, exchanges_in

NOW = timedelta(0)


class Hindered(Exception):
    """What `maintain` reports rather than raises, as it does when the disk is full."""


def maintain(db, token, grace):
    if problems := db.maintain(keep_checkpoints=4, archive=NOW, grace=grace).problems:
        assert not any(problem.thread for problem in problems), problems
        raise Hindered(problems)


def archive(db, token, grace):
    report = db.archive(NOW, limit=4)
    assert not report.problems, report.problems


def check(db, token, grace):
    report = db.check()
    assert report.ok, report.problems


def fork_and_erase(db, token, grace):
    session = db.session(f"scratch-{token}", create=True)
    session.append(*exchange(token), *exchange("unwanted"))
    fork = session.fork(2)
    session.delete()
    assert exchanges_in(fork.messages()) == [token], "a fork did not outlive its source"
    fork.delete()


def send_and_unsend(db, token, grace):
    session = db.session(f"scratch-{token}", create=True)
    assert session.unsend(session.send(token)), "mail that nobody took cannot be withdrawn"
    assert not session.inbox(), "withdrawn mail is still there"
    session.delete()


def search(db, token, grace):
    db.search("re", limit=3)


CHORES = [maintain, archive, check, fork_and_erase, send_and_unsend, search]
