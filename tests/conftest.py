import os
import shutil
import subprocess
from types import SimpleNamespace

import gymnasium
import pytest
import torch
from hypothesis import settings

from okulo.core.children import collect_garbage_seldom
from okulo.core.errors import UsageError
from okulo.envs.probing import Findings
from okulo.training import compiling

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # else the paper's networks spend most time on page faults
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
collect_garbage_seldom()


@pytest.fixture(autouse=True, scope="session")
def _private_environment(tmp_path_factory):
    """Keep the tests out of the developer's home, and let the commands that they start find the toy envs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("PYTHONPATH", os.path.dirname(__file__), prepend=os.pathsep)  # noqa: PTH120
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each would compile okulo anew
        patch.setattr(os, "fsync", lambda descriptor: None)  # only a power cut could tell, and it is slow
        yield


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def forking(monkeypatch):
    """Child processes start with torch imported already."""
    from forked import ForkedChild

    own = SimpleNamespace(**vars(subprocess) | {"Popen": ForkedChild})
    monkeypatch.setattr("okulo.core.children.subprocess", own)


@pytest.fixture
def without_probe(monkeypatch):
    """For a test that counts what its envs do."""
    monkeypatch.setattr("okulo.envs.source.probe", lambda *_: Findings())


@pytest.fixture
def without_kinds(monkeypatch):
    """For a test that needs a constant learning rate or raw rewards, which the defaults by kind lack."""
    monkeypatch.setattr("okulo.config.defaults.goes_by_kind", lambda *_: False)


@pytest.fixture
def cli(capfd):
    """Run the command in this process. Gives its status, stdout and stderr."""
    from okulo.cli import main

    def run(*words):
        capfd.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as leave:
            status = leave.code
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def beside_the_examples(monkeypatch, tmp_path):
    from own_methods import EXAMPLES, forget

    for name in ("own_method", "own_loss"):
        shutil.copy(EXAMPLES / f"{name}.py", ".")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield
    forget()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if (
        item.get_closest_marker("compiler")
        and not os.environ.get("CI")
        and (lack := compiling.missing("cpu"))
    ):
        pytest.skip(lack)
    if item.get_closest_marker("browser") and not os.environ.get("CI") and not shutil.which("chromium"):
        pytest.skip("needs chromium")
    if item.get_closest_marker("procgen") and not os.environ.get("CI"):
        try:
            gymnasium.make("procgen/maze")
        except UsageError as error:
            pytest.skip(str(error))
