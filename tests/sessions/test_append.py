import pytest

import threadkeep


def test_appended_messages_are_read_back(db):
    session = db.session("chat", create=True)
    ids = session.append("Hello", {"role": "assistant", "content": "Hi", "id": "reply"})
    assert ids[1] == "reply"
    assert [(m.id, m.role, m.text) for m in db.session().messages()] == [
        (ids[0], "user", "Hello"),
        ("reply", "assistant", "Hi"),
    ]


@pytest.mark.anyio
async def test_another_users_session_is_not_found(db):
    session = await db.aio.for_user("ann").session("chat", create=True)
    await session.append("Hello")
    assert [m.text for m in await session.messages()] == ["Hello"]
    with pytest.raises(threadkeep.NotFound):
        await db.aio.for_user("bob").session("chat", create=True)
