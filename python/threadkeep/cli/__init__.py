"""The `threadkeep` command.

A command is a click command named `command` in a module of its own, listed here. It takes the
`Context` with `@click.pass_obj`, prints through `output`, and raises to fail.
"""

import atexit
import gc

from threadkeep.cli.frame import Program

COMMANDS: dict[str, str] = {
    "adopt": "threadkeep.cli.adopt",
    "backup": "threadkeep.cli.backup",
    "check": "threadkeep.cli.check",
    "maintain": "threadkeep.cli.maintain",
    "prune": "threadkeep.cli.prune",
    "stats": "threadkeep.cli.stats",
    "copy": "threadkeep.cli.copy",
    "export": "threadkeep.cli.export",
    "import": "threadkeep.cli.import_",
    "ls": "threadkeep.cli.ls",
    "rm": "threadkeep.cli.rm",
    "show": "threadkeep.cli.show",
    "streams": "threadkeep.cli.streams",
    "tail": "threadkeep.cli.tail",
    "search": "threadkeep.cli.search",
    "send": "threadkeep.cli.send",
    "turns": "threadkeep.cli.turns",
    "diff": "threadkeep.cli.diff",
    "rewind": "threadkeep.cli.rewind",
    "redo": "threadkeep.cli.redo",
    "serve": "threadkeep.cli.serve",
    "token": "threadkeep.cli.token",
    "usage": "threadkeep.cli.usage",
}
"""Each command's name and module. A module is imported only when its command is wanted."""

atexit.register(gc.freeze)  # spares a short command the last collection, which is a tenth of its time

main = Program(COMMANDS, help="Look into and look after the history of your agents.")
