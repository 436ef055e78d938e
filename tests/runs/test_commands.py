from click.testing import CliRunner

import threadkeep
from threadkeep.cli import main


def test_the_command_sends_and_tails(sqlite_url):
    def command(*arguments, **options):
        result = CliRunner().invoke(main, ["--db", sqlite_url, *arguments], **options)
        assert result.exit_code == 0, result.output
        return result.stdout

    with threadkeep.open(sqlite_url) as db:
        s = db.session("chat-1", create=True)
        assert command("tail", "chat") == ""
        assert command("send", "chat", "hello", "--id", "a") == "a\n"
        command("send", "last", "-", input="\ufefffrom a pipe\r\n")
        with s.run() as run:
            assert [mail.text for mail in run.receive()] == ["hello", "from a pipe"]
            run.emit("token")
    assert command("tail", "chat").splitlines()[1] == "2\ttoken"
