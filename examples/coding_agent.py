"""A whole coding agent without a framework: a session, compaction, a stream of events, and undo.

The model is scripted and the project is a temporary folder, so it runs anywhere: `python examples/coding_agent.py`.
"""

import json
import subprocess
import tempfile
import uuid
from pathlib import Path

import threadkeep

MAX_TOKENS = 150  # tiny, so that this short session is compacted


def says(text, tool=None, /, **arguments):
    message = {"role": "assistant", "content": text}
    if tool:
        function = {"name": tool, "arguments": json.dumps(arguments)}
        message["tool_calls"] = [{"id": uuid.uuid4().hex, "type": "function", "function": function}]
    return message


SCRIPT = [
    says("I will write it.", "write", path="greet.py", text='def greet(name):\n    return f"Hello, {name}!"\n'),
    says("The function is in greet.py."),
    says("One test will do.", "write", path="test_greet.py", text="from greet import greet\n\nassert greet('Ada')\n"),
    says("The test is in test_greet.py."),
    says("I will move the file.", "shell", command="mv greet.py hello.py"),
    says("Now the import.", "write", path="test_greet.py", text="from hello import greet\n\nassert greet('Ada')\n"),
    says("It is hello.py now."),
]


def chat(messages):
    """Stands in for a model that takes OpenAI-style messages."""
    return SCRIPT.pop(0)


def summarize(messages):
    print(f"  [summarized {len(messages)} messages]")
    return "So far: a greeting function, and a test for it."


def execute(session, name, arguments):
    folder = Path(session.project)
    with session.track(arguments.get("path", ".")):  # a shell command may change anything
        if name == "write":
            return f"Wrote {(folder / arguments['path']).write_text(arguments['text'])} characters."
        done = subprocess.run(arguments["command"], shell=True, cwd=folder, capture_output=True, text=True)
        return f"{done.stdout}{done.stderr}Exit status {done.returncode}."


def answer(session):
    """Runs until the model has no more calls to make and the user nothing more to say."""
    with session.run() as run:
        while True:
            run.receive()
            reply = chat(session.context(max_tokens=MAX_TOKENS, summarize=summarize))
            run.emit({"type": "text", "text": reply["content"]})
            session.append(reply)
            for call in reply.get("tool_calls", ()):
                result = execute(session, call["function"]["name"], json.loads(call["function"]["arguments"]))
                session.append({"role": "tool", "tool_call_id": call["id"], "content": result})
            if "tool_calls" not in reply and not session.inbox():
                return


def show_run(session, after):
    """Prints a run's events, as a window in another process could. Returns where to go on from."""
    for event in session.follow(after=after):
        if event.data["type"] == "text":
            print(f"  {event.data['text']}")
        elif event.data["type"] == "run_end":
            return event.id
    return after


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def main(scratch):
    folder = scratch / "project"
    folder.mkdir()
    with threadkeep.open(scratch / "history.db") as db:
        session, seen = db.for_project(folder).session(), 0
        for request in ("Write a function that greets someone.", "Add a test.", "Call the module hello."):
            print(f"> {request}")
            session.send(request)
            answer(session)
            seen = show_run(session, seen)

        turn = session.turns()[-1]
        print(f"\nUndoing {turn.text!r} would do this:\n{session.rewind(turn, dry_run=True).diff}")
        session.rewind(turn)
        print("after rewind:", names_in(folder))
        session.redo()
        print("after redo:", names_in(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
