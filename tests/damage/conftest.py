import itertools
import shutil

import pytest

from tests.damage import repeatable
from tests.damage.support import populate


@pytest.fixture(scope="session")
def sound_file(tmp_path_factory):
    return repeatable.make(populate, tmp_path_factory.mktemp("sound") / "history.db")


@pytest.fixture
def copies(sound_file, tmp_path):
    """Fresh copies of the sound file. Each is deleted when the next is taken."""

    def made():
        for number in itertools.count():
            (folder := tmp_path / str(number)).mkdir()
            yield shutil.copy(sound_file, folder)
            shutil.rmtree(folder)

    return made()
