"""The JSON API, mounted under a prefix."""

import json
from dataclasses import dataclass

import pytest
from langchain_core.messages import AIMessage

import threadkeep
from tests.saver.support import chat
from tests.server.hosting import TOKEN
from tests.server.support import client_of, config, say
from tests.sessions.support import user
from threadkeep.server import create_app


def get(api, name, **parameters):
    reply = api.get(name, params=parameters)
    assert reply.status_code == 200, reply.text
    return json.loads(reply.content.decode(), parse_constant=pytest.fail)


def texts(page):
    return [message["text"] for message in page["messages"]]


@pytest.mark.parametrize(
    "id", ["plain", "a/b/../messages", "..", "two words + & # ? %2F", "会話 🧵", "token=x", "a\r\nb"]
)
def test_any_id_works(direct_url, http_host, id):
    with threadkeep.open(direct_url) as db, http_host.serving(direct_url) as url, client_of(url, TOKEN) as api:
        say(chat(db.saver()), "needle", id)
        assert get(api, "session", session=id)["id"] == id
        assert texts(get(api, "messages", session=id)) == ["needle", "re needle"]
        assert {hit["session"]["id"] for hit in get(api, "search", q="needle", session=id)["hits"]} == {id}
        assert api.post("send", params={"session": id}, json={"text": "more"}).status_code == 200
        assert [mail.text for mail in db.session(id).inbox()] == ["more"]
        db.session(id).delete()
        assert api.get("messages", params={"session": id}).status_code == 404


def test_sessions_are_paged(api, local):
    for number in range(5):
        local.for_user("ada").session(number, create=True).append(user(f"question {number}"))
    first = get(api, "sessions", limit=3)
    second = get(api, "sessions", limit=3, cursor=first["cursor"])
    assert [session["id"] for session in first["sessions"] + second["sessions"]] == list("43210")
    assert (first["total"], second["cursor"]) == (5, None)
    expected = {"title": "question 4", "owner": "ada", "status": "idle", "message_count": 1}
    assert expected.items() <= first["sessions"][0].items()


def test_a_transcript_is_paged_in_both_directions(api, local):
    session = local.session("s", create=True)
    session.append([user(str(number)) for number in range(130)])
    newest = get(api, "messages", session="s")
    older = get(api, "messages", session="s", before=newest["messages"][0]["position"])
    assert texts(older) + texts(newest) == [str(number) for number in range(130)]
    session.append(user("new"))
    tail = get(api, "messages", session="s", after=newest["cursor"])
    assert (texts(tail), tail["reset"]) == (["new"], False)
    session.forget(newest["messages"][0]["id"])
    assert get(api, "messages", session="s", after="5-0")["reset"]


def test_whatever_is_stored_is_valid_json(api, local):
    session = local.session("s", create=True)
    session.append(user("odd") | {"blob": b"\xff", "score": float("nan")})
    session.update(title="half a pair \ud83d")
    assert get(api, "session", session="s")["title"] == "half a pair \ud83d"
    assert "original" not in get(api, "messages", session="s")["messages"][0]
    original = get(api, "messages", session="s", original="true")["messages"][0]["original"]
    assert (original["blob"], original["score"]) == ("/w==", "nan")


@dataclass
class Counted:
    made = 0
    x: int

    def __post_init__(self):
        Counted.made += 1


def test_stored_objects_are_not_revived(api, local):
    chat(local.saver()).update_state(config(), {"messages": [AIMessage("hi", additional_kwargs={"it": Counted(1)})]})
    made = Counted.made
    assert texts(get(api, "messages", session="t", original="true")) == ["hi"]
    assert len(get(api, "search", q="hi")["hits"]) == 1
    assert Counted.made == made


def test_sending_is_safe_to_repeat_and_can_make_the_session(api, local):
    letter = b'\xef\xbb\xbf {"text": "say \\"{[hi\\\\",\r\n "id": "one"}\r\n'
    assert api.post("send?session=new", content=letter).status_code == 404
    for _ in range(2):
        assert api.post("send?session=new&create=true", content=letter).json() == {"id": "one"}
    assert [(mail["id"], mail["text"]) for mail in get(api, "inbox", session="new")["mail"]] == [("one", 'say "{[hi\\')]
    with local.session("new").run() as run:
        run.receive()
    assert texts(get(api, "messages", session="new")) == ['say "{[hi\\']


@pytest.mark.parametrize(
    "body",
    [b"", b"hi", b"\xff", b"[]", b"{}", b'{"text": 1}', b'{"text": "a", "role": "system"}', b'{"text": "a", "id": 1}',
     b'{"text": "a"', b'{"text": ' + b"[" * 100_000, b'{"text": "\\ud800"}'],
    ids=lambda body: repr(body[:30]),
)  # fmt: skip
def test_a_bad_letter_is_refused(api, local, body):
    session = local.session("s", create=True)
    assert api.post("send?session=s", content=body).status_code == 400
    assert session.inbox() == []


def test_an_oversized_letter_is_refused(http_host, sqlite_url):
    with http_host.serving(sqlite_url, max_request_bytes=100) as url, client_of(url, TOKEN) as api:
        assert api.post("send?session=s&create=true", json={"text": "x" * 100}).status_code == 413
        assert get(api, "sessions")["total"] == 0


@pytest.mark.parametrize(
    ("address", "named"),
    [
        ("sessions?limit=0", "limit"),
        ("sessions?limit=1001", "limit"),
        ("sessions?limit=" + "9" * 5000, "limit"),
        ("sessions?limit=1&limit=2", "twice"),
        ("sessions?cursor=!", "cursor"),
        ("sessions?user=ada", "user"),
        ("messages", "session"),
        ("messages?session=", "empty"),
        ("messages?session=%00", "NUL"),
        ("messages?session=%ff", "UTF-8"),
        ("messages?session=s&after=x", "cursor"),
        ("messages?session=s&original=maybe", "original"),
        ("search?q=" + "x" * 1001, "limit"),
        ("usage?by=colour", "grouped"),
        ("usage?since=yesterday", "since"),
        ("events", "either"),
        ("events?stream=s&after=x", "after"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_query_names_its_fault(api, local, address, named):
    local.session("s", create=True)
    reply = api.get(address)
    assert (reply.status_code, reply.json()["error"]) == (400, "InvalidInput")
    assert named in reply.json()["message"]


def test_turns_diffs_usage_and_storage(api, local, tmp_path):
    (project := tmp_path / "project").mkdir()
    session = local.for_project(project).session("s", create=True)
    session.append(user("write it"))
    with session.track("a.txt"):
        (project / "a.txt").write_text("one\n")
    session.record_usage({"input_tokens": 7, "output_tokens": 2}, model="small")
    local.stream("log").append("x")
    assert [(turn["number"], turn["files"]) for turn in get(api, "turns", session="s")["turns"]] == [(1, ["a.txt"])]
    assert get(api, "diff", session="s", turn=-1)["files"] == [
        {"path": "a.txt", "action": "added", "patch": session.diff(1)}
    ]
    assert get(api, "usage")["total"] == get(api, "usage", by="day")["groups"][0]["total"] == 9
    assert get(api, "usage", session="s", by="model")["groups"][0]["model"] == "small"
    assert get(api, "usage", until="2000-01-01")["calls"] == 0
    assert [(stream["name"], stream["last_id"]) for stream in get(api, "streams")["streams"]] == [("log", 1)]
    assert [largest["session"] for largest in get(api, "stats")["largest"]] == ["s"]


class TestEveryRoute:
    """Built from the app's own table, so that a new route cannot be forgotten."""

    QUERIES = ("", "q=secret", "by=session", "stream=events", "session=hers", "session=hers&q=secret",
               "session=hers&create=true", "session=hers&turn=1", "session=hers&by=day")  # fmt: skip

    @pytest.fixture
    def routes(self, local):
        """All but the viewer's files, and the store's operations, which have a trial of their own."""
        table = [route for route in create_app(local).routes if not route.path.startswith(("/store/", "/static/"))]
        return [(method, route.path) for route in table if route.path != "/" for method in route.methods - {"HEAD"}]

    @pytest.fixture(autouse=True)
    def hers(self, local):
        ada = local.for_user("ada")
        session = ada.session("hers", create=True)
        session.append(user("secret"), usage={"input_tokens": 1})
        with session.run() as run:
            run.emit("secret")
        session.send("secret")
        ada.stream("events").close(["secret"])
        local.for_user("bob").stream("events").close()
        return session

    def answers(self, url, token, routes):
        def answer(method, path, query):
            with client.stream(method, f"{url}{path}?{query}", json={"text": "x"} if method == "POST" else None) as got:
                return got.status_code, b"" if "event-stream" in got.headers.get("content-type", "") else got.read()

        with client_of(url, token) as client:
            return {(*route, query): answer(*route, query) for route in routes for query in self.QUERIES}

    @pytest.mark.parametrize("token", [None, "wrong"])
    def test_needs_a_token(self, http_url, routes, token):
        assert {status for status, _ in self.answers(http_url, token, routes).values()} == {401}

    def test_answers_another_user_as_if_she_had_nothing(self, http_url, local, routes, hers):
        bob = local.tokens.create(user="bob").secret
        with_her = self.answers(http_url, bob, routes)
        assert [mail.text for mail in hers.inbox()] == ["secret"]
        assert {status for (*_, query), (status, _) in with_her.items() if "hers" in query} == {400, 404}
        hers.delete()
        local.for_user("ada").stream("events").delete()
        local.for_user("carol").session("hers", create=True)  # or he could make it, and it would be his
        assert self.answers(http_url, bob, routes) == with_her

    def test_lets_a_read_only_token_read_and_no_more(self, http_url, local, routes, hers):
        answers = self.answers(http_url, local.tokens.create(user="ada", read_only=True).secret, routes)
        served = {(method, path) for (method, path, _), (status, _) in answers.items() if status == 200}
        assert set(routes) - served == {("POST", "/api/send"), ("GET", "/api/stats")}
        assert b'"snippet":"secret"' in answers["GET", "/api/search", "q=secret"][1]
        assert len(hers.inbox()) == 1
