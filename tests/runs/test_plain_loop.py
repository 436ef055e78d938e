"""A coding agent without a framework, from its first message to its last answer."""

from tests.runs.support import texts

CALL = {"id": "c", "type": "function", "function": {"name": "write", "arguments": '{"path": "a.txt"}'}}


def test_mail_steers_the_loop_between_a_result_and_the_next_call(db, tmp_path):
    s, seen = db.for_project(tmp_path).session(), []

    def chat(messages):
        seen.append([message["role"] for message in messages])
        if len(seen) == 2:
            s.send("and thanks")
        return {"role": "assistant", "content": "ok"} | ({"tool_calls": [CALL]} if len(seen) == 1 else {})

    s.send("write a.txt")
    with s.run() as run:
        while True:
            run.receive()
            reply = chat(s.context(max_tokens=100_000, summarize=str))
            s.append(reply, usage={"input_tokens": 9, "output_tokens": 1})
            for call in reply.get("tool_calls", ()):
                with s.track("a.txt"):
                    (tmp_path / "a.txt").write_text("text")
                    s.send("keep it short")
                s.append({"role": "tool", "tool_call_id": call["id"], "content": "written"})
            if "tool_calls" not in reply and not s.inbox():
                break
    assert texts(s) == ["write a.txt", "ok", "written", "keep it short", "ok", "and thanks", "ok"]
    assert (seen[1], s.usage().total) == (["user", "assistant", "tool", "user"], 30)
    s.send("queued")
    s.rewind(s.turns()[0])
    assert ([mail.text for mail in s.inbox()], (tmp_path / "a.txt").exists()) == (["queued"], False)
