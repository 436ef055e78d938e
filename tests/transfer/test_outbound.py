import sqlite3
from contextlib import closing

import pytest
from langgraph.channels.transcript import TranscriptChannel
from langgraph.types import Command

import threadkeep
from tests.transfer.support import approval, chat, config, contents, delta_chat, our_saver, put, stock_saver, talk
from threadkeep.transfer import outbound


def copy_out(source, dest):
    return threadkeep.copy(source, dest, format="langgraph")


def test_every_checkpoint_reads_back_and_a_paused_thread_resumes(url, stock):
    with our_saver(url) as saver:
        approval(saver).invoke({"messages": ["hello"]}, config("paused"))
        said = talk(delta_chat(saver), "delta", 7)
        put(saver, "odd", {"nul": "a\0", "infinite": float("inf"), "large": 1e20, "none": None, "yes": True})
        expected, count = contents(saver, "paused") | contents(saver, "odd"), len(contents(saver))
        states = [state.values for state in delta_chat(saver).get_state_history(config("delta"))]
    report = copy_out(url, stock)
    assert (report.copied, report.checkpoints, report.failed) == (3, count, {})
    assert copy_out(url, stock).unchanged == 3
    with stock_saver(stock) as saver:
        assert contents(saver, "paused") | contents(saver, "odd") == expected
        assert [state.values for state in delta_chat(saver).get_state_history(config("delta"))] == states
        assert approval(saver).invoke(Command(resume="yes"), config("paused"))["approved"] == "yes"
        assert talk(delta_chat(saver), "delta")[:-2] == said


def test_writes_keep_their_paths_positions_and_bytes(stock_file, sqlite_url, tmp_path):
    with stock_saver(stock_file) as saver:
        approval(saver).invoke({"messages": ["hello"]}, config("paused"))
    threadkeep.copy(stock_file, sqlite_url)
    copy_out(sqlite_url, tmp_path / "back.db")
    with closing(sqlite3.connect(stock_file)) as first, closing(sqlite3.connect(tmp_path / "back.db")) as second:
        assert set(second.execute("SELECT * FROM writes")) == set(first.execute("SELECT * FROM writes"))


@pytest.mark.parametrize("turns", [2, 3, 4, 5])
def test_a_pruned_delta_chain_stays_whole(sqlite_url, stock, turns):
    with our_saver(sqlite_url) as saver:
        said = talk(delta_chat(saver), "a", turns)
        saver.prune(["a"])
    assert copy_out(sqlite_url, stock).copied == 1
    with stock_saver(stock) as saver:
        assert next(delta_chat(saver).get_state_history(config("a"))).values["messages"] == said
        assert talk(delta_chat(saver), "a")[:-2] == said


def test_a_transcript_channel_goes_out_as_a_list(sqlite_url, stock):
    with our_saver(sqlite_url) as saver:
        said = talk(chat(saver, TranscriptChannel(list)), "a", 3)
    assert copy_out(sqlite_url, stock).copied == 1
    with stock_saver(stock) as saver:
        assert chat(saver, TranscriptChannel(list)).get_state(config("a")).values["messages"] == said
        assert talk(chat(saver), "a")[:-2] == said


def test_a_value_edited_without_a_new_version_survives(sqlite_url, stock):
    with our_saver(sqlite_url) as saver:
        first = put(saver, "a", {"list": [1]})
        put(saver, "a", {"list": [1, 2]}, first, versions_seen={"node": {"list": "1.0"}})
    copy_out(sqlite_url, stock)
    with stock_saver(stock) as saver:
        latest = saver.get(config("a"))
        assert (saver.get(first)["channel_values"], latest["channel_values"]) == ({"list": [1]}, {"list": [1, 2]})
        assert latest["versions_seen"]["node"] == latest["channel_versions"]


def test_going_back_adds_to_the_old_database_unless_it_went_on(sqlite_url, stock):
    with stock_saver(stock) as theirs, our_saver(sqlite_url) as ours:
        talk(chat(theirs), "a")
        talk(chat(theirs), "b")
        threadkeep.copy(stock, sqlite_url)
        talk(chat(theirs), "b")
        talk(chat(ours), "a")
        talk(chat(ours), "b")
        kept = contents(theirs, "b")
        report = copy_out(sqlite_url, stock)
        assert (report.checkpoints, list(report.failed)) == (3, ["b"])
        assert (contents(theirs, "a"), contents(theirs, "b")) == (contents(ours, "a"), kept)


def test_a_thread_that_outgrows_memory_while_it_is_written_to(sqlite_url, stock_file, monkeypatch):
    monkeypatch.setattr(outbound, "COMMIT_ROWS", 2)
    monkeypatch.setattr(outbound, "THREAD_BYTES", 1)
    with our_saver(sqlite_url) as ours:
        talk(chat(ours), "a", 8)

        def write(report):
            if report.checkpoints == 2:
                talk(chat(ours), "a")

        assert threadkeep.copy(sqlite_url, stock_file, format="langgraph", progress=write).checkpoints == 27
        with stock_saver(stock_file) as theirs:
            assert contents(theirs) == contents(ours)
