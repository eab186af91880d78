import compileall
import os
import tempfile

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
_cache = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = _cache.name

import pytest  # noqa: E402


def pytest_sessionstart(session):
    """Many tests start a tool in a process of its own. Where Python is told to
    cache no bytecode, each would compile all of tfgauge again."""
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(session.config.rootpath / "scripts", quiet=1)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    """Every test runs in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def quiet_machine(request, monkeypatch):
    """Tests run side by side, and are not to wait for each other."""
    if "real_load" not in request.keywords:
        monkeypatch.setattr(
            "tfgauge.base.machine.Window.was_busy", lambda *arguments: False
        )
