import pytest

import threadkeep
from tests.sessions.support import Backwards
from tests.usage.support import Custom


def imported_with_mail(db):
    session = db.session()
    session.send("waiting")
    exported = session.export()
    session.delete()
    return db.import_(exported)[0]


def test_an_imported_session_gets_its_mail_under_a_serializer_with_an_allowlist(url):
    with threadkeep.open(url, serde=Custom()) as db:
        session = imported_with_mail(db)
        session.send("new")
        assert [mail.text for mail in session.inbox()] == ["waiting", "new"]


def test_a_serializer_without_one_is_not_given_imported_mail(url):
    with threadkeep.open(url, serde=Backwards()) as db, pytest.raises(threadkeep.Forbidden):
        imported_with_mail(db).inbox()
