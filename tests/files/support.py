import os
import stat
import subprocess
import sys
from pathlib import Path


def say(session, text="next"):
    session.append({"role": "user", "content": text})


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def edit(session, name, content, track=None):
    with session.track(track or name):
        write(Path(session.project) / name, content)


def picture(root):
    """All that a rewind must bring back."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in (*folders, *files)):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(root))] = (stat.filemode(mode), content)
    return found


def on_disk(url):
    """The database's files, read by another process: closing one here would drop SQLite's locks."""
    return subprocess.run(["cat", *Path(url).parent.iterdir()], capture_output=True, check=True).stdout


def in_process(url, session, code):
    """Runs `code` with the session as `s`, in its project, and returns the exit status."""
    setup = "import os, sys, threadkeep\ns = threadkeep.open(sys.argv[1]).for_project('.').session(sys.argv[2])\n"
    command = [sys.executable, "-c", setup + code, url, session.id]
    return subprocess.run(command, cwd=session.project).returncode
