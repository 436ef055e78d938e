"""The soak notices what it is there to notice."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.soak.model import Model, digest


@pytest.mark.parametrize(
    ("plant", "backend", "part"),
    [
        ("torn_delivery", "sqlite", "sessions"),
        ("blind_retry", "http", "streams"),
        ("swallowed_error", "sqlite", "sessions"),
    ],
)
def test_a_planted_bug_is_caught(plant, backend, part, tmp_path):
    """The run ends with the first round that goes wrong, far short of its kills. How it shows is down to timing."""
    options = ["--plant", plant, "--backends", backend, "--parts", part, "--kills", "600", "--round", "20"]
    run = subprocess.run(
        [sys.executable, "-m", "tests.soak", *options],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1
    assert re.search(rf"^{backend}: \d+ problems? with seed", run.stderr, re.MULTILINE), run.stdout + run.stderr


def add(token):
    return [("begin", "add", "s", token), ("done", token, [])]


def read(*tokens):
    return [("begin", "read", "s", "r"), ("done", "r", digest(tokens))]


IN_DOUBT = [("begin", "add", "s", "x")]
REFUSED = [*IN_DOUBT, ("failed", "x", True, "no room")]


@pytest.mark.parametrize(
    ("journal", "stored", "finding"),
    [
        (add("a") + add("b") + read("a", "b"), "ab", None),
        (IN_DOUBT + add("a"), "a", None),
        (IN_DOUBT + add("a") + read("a"), "ax", None),
        ([("disk", True), *REFUSED], "", None),
        ([("disk", True), ("disk", False), *REFUSED], "", "failed: no room"),
        (add("a") + add("b"), "b", "lost a"),
        (IN_DOUBT, "xx", "repeated x"),
        (add("a"), "az", "invented z"),
        (add("a") + add("b"), "ba", "reordered a"),
        (add("a") + add("b") + read("a"), "ab", "stale: it lacks b"),
        (IN_DOUBT + read("x") + add("a"), "a", "does not begin with"),
    ],
)
def test_the_model(journal, stored, finding):
    model = Model()
    for entry in journal:
        model.note(*entry)
    model.judge("s", list(stored))
    assert [finding in problem for problem in model.problems] == [True] * bool(finding)
