import gzip
import io
import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from langchain_core.messages import HumanMessage

import threadkeep
from tests.sessions.support import (
    CHANNELS,
    SERIALIZERS,
    ask,
    calling,
    counting_graph,
    reply,
    result,
    stored_bytes,
    texts,
    user,
)
from threadkeep import InvalidInput, Sealed
from threadkeep.cli import main
from threadkeep.sessions.exchange import json_values

CHAT = [user("Héllo 北京\u2028"), calling("a"), result("a"), reply("Bye")]
LINES = "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in CHAT)
SAVED = {
    "array": json.dumps(CHAT, indent=2).encode(),
    "object": json.dumps({"messages": CHAT}).encode(),
    "array of chats": json.dumps([{"messages": CHAT}]).encode(),
    "array of arrays": json.dumps([CHAT]).encode(),
    "lines": LINES.encode(),
    "windows": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf-16": LINES.encode("utf-16"),
    "utf-16 unmarked": LINES.encode("utf-16-be"),
    "gzip": gzip.compress(LINES.encode("utf-16")),
    "capitals": LINES.replace('"role": "user"', '"Role": "User"').encode(),
}


@pytest.fixture
def source(tmp_path):
    with threadkeep.open(tmp_path / "source.db") as db:
        yield db


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_graph_resumes_from_its_export(source, db, channel):
    ask(counting_graph(source.for_user("ann").saver(), channel), "chat", HumanMessage("one", id="q"), "two")
    original = source.session("chat")
    original.update(title="Chosen", meta={"pinned": True})
    original.annotate("q", {"liked": True})
    exported = original.export()
    (imported,) = db.import_(exported.replace('"owner":""', '"owner":"ann"'))
    assert (imported.id, imported.title, imported.meta, imported.owner) == ("chat", "Chosen", {"pinned": True}, None)
    assert (imported.messages(), imported.usage()) == (original.messages(), original.usage())
    assert not imported._thread().is_trusted
    assert ask(counting_graph(db.saver(), channel), "chat", "three")[-2:] == ["three", "seen 5"]
    assert ([s.message_count for s in db.import_(exported)], db.sessions().total) == ([6], 1)


def test_an_export_never_replaces_a_session(source, db):
    session = source.session("chat", create=True)
    session.append("one", reply("two"), usage={"input_tokens": 5, "output_tokens": 1})
    earlier = session.export()
    session.append("three")
    db.for_user("bob").session("chat", create=True).append("Bob's")
    ann = db.for_user("ann")
    for _ in range(2):
        (hers,) = ann.import_(earlier)
    assert (texts(hers), ann.sessions().total, texts(db.session("chat"))) == (["one", "two"], 1, ["Bob's"])
    db.session("chat").delete()
    hers.delete()
    assert [len(s.messages()) for s in ann.import_(earlier + session.export())] == [2, 3]
    assert ann.usage().total == 6


DAMAGE = {
    "cut short": lambda lines: lines[:-1],
    "no head": lambda lines: lines[1:],
    "a row lost": lambda lines: [line for line in lines if '"number":0' not in line],
    "bytes changed": lambda lines: [line.replace('"data":"', '"data":"AAAA') for line in lines],
    "other table": lambda lines: [line.replace('"table":"blocks"', '"table":"tokens"') for line in lines],
    "wrong type": lambda lines: [line.replace('"base":0', '"base":"0"') for line in lines],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_export_stores_nothing(source, db, damage):
    source.session().append(CHAT)
    with pytest.raises(InvalidInput, match="line 1"):
        db.import_("\n".join(DAMAGE[damage](source.session().export().splitlines())))
    assert db.sessions() == []


@pytest.mark.parametrize("form", SAVED)
def test_a_chat_is_the_same_however_it_was_saved(source, form, monkeypatch):
    monkeypatch.setattr(json_values, "CHUNK_BYTES", 7)
    (session,) = source.import_(io.BytesIO(SAVED[form]))
    assert session.context() == CHAT
    assert ([s.id for s in source.import_(LINES)], source.sessions().total) == ([session.id], 1)


def test_a_file_of_chats_keeps_their_titles_times_and_repeats(db, tmp_path):
    timed = [user("a", id=1, timestamp="2024-05-06T07:08:09Z"), reply("b", id=1, created_at=1714979289000)]
    chats = [{"title": "First", "model": "m", "messages": timed}, CHAT, CHAT]
    (path := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    first, *rest = db.import_(path)
    assert (first.title, first.meta, [texts(s)[-1] for s in rest]) == ("First", {"model": "m"}, ["Bye", "Bye"])
    assert [m.created_at for m in first.messages()] == [datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)] * 2
    assert (len(db.import_(str(path))), db.sessions().total, len(db.for_user("ann").import_(path))) == (3, 3, 3)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "no chat"),
        (LINES.encode() + b"{oops}", "line 5 is not valid JSON"),
        (SAVED["array"][:-1], "end of the file"),
        (b'{"text": "Hi"}', "neither a message"),
        (b'{"messages": [{"role": "user", "content": "a"}, 5]}', "message 2"),
        ('[{"role": "user", "content": "é"}]'.encode("cp1252"), "UTF-8"),
        (SAVED["gzip"][:-9], "gzip"),
        (b'[{"role": "bot", "content": "a"}]', "the role .bot."),
        (b"[" * 100_000, "too deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_its_cause(source, content, problem):
    with pytest.raises(InvalidInput, match=problem):
        source.import_(content)
    assert source.sessions() == []


@pytest.mark.parametrize("kind", SERIALIZERS)
def test_imports_into_a_sealed_database_stay_sealed(source, url, kind):
    source.session().append("secret")
    with threadkeep.open(url, serde=SERIALIZERS[kind]()) as db:
        (session,) = db.import_(json.dumps({"title": "secret", "messages": [user("secret")]}))
        assert (texts(session), b"secret" in stored_bytes(db, session.id)) == (["secret"], False)
        exported = session.export()
        for scope, other in ((db, source.session().export()), (source, exported)):
            with pytest.raises(Sealed):
                scope.import_(other)
        session.delete()
        assert texts(db.import_(exported)[0]) == ["secret" if kind == "encrypted" else "[unreadable]"]


def test_markdown_keeps_results_inside_their_fences(source, tmp_path):
    source.session().append("Hello", calling("a"), result("a", "```\n# not a heading"), thinking="Hmm")
    source.session().export(tmp_path / "chat.md")
    written = (tmp_path / "chat.md").read_text()
    assert written.startswith("# Hello\n\n## User (")
    assert "> Hmm\n\n```\nlook({})\n```" in written
    assert written.endswith("````\n```\n# not a heading\n````\n")


def test_the_commands_list_show_export_remove_and_import(db, url):
    def run(*arguments, input=None):
        result = CliRunner().invoke(main, ["--db", url, *arguments], input=input, catch_exceptions=False)
        return result.stdout if result.exit_code == 0 else result.stderr

    db.session("chat-1", create=True).append("Hello \x1b[2J\x9b", calling("a"))
    db.session("chat-2", create=True).append("Other")
    assert [line.split("\t")[::3] for line in run("ls").splitlines()] == [["chat-2", "Other"], ["chat-1", "Hello [2J"]]
    assert "  Hello \\x1b[2J\\x9b\n" in run("show", "chat-1")
    assert "\x1b" not in run("export", "chat-1", "--format", "markdown")
    assert json.loads(run("show", "last", "--json"))["messages"][0]["text"] == "Other"
    assert "more than one" in run("rm", "chat-1", "chat")
    exported = run("export", "chat-1")
    assert "no session" in run("--user", "bob", "rm", "chat-1")
    run("rm", "chat-1", "last")
    assert run("ls") == ""
    assert run("import", "-", input=exported).startswith("chat-1\t")
    assert texts(db.session("chat-1"))[0] == "Hello \x1b[2J\x9b"
