import gc
import logging
import shutil

import pytest
from release.federation import SAVED


@pytest.fixture(autouse=True)
def _leave_the_process_as_it_was(tmp_path, monkeypatch):
    """The commands write to the current folder, and change the log's level and the collector."""
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("flwr")
    level, thresholds = logger.level, gc.get_threshold()
    gc.set_threshold(50_000)  # as the commands do, since messages make many objects
    yield
    logger.setLevel(level)
    gc.set_threshold(*thresholds)


@pytest.fixture
def saved(tmp_path):
    """A copy of the release's files, which a test may change."""
    return shutil.copytree(SAVED, tmp_path / "saved")


@pytest.fixture(params=["message", "legacy"])
def api(request):
    return request.param
