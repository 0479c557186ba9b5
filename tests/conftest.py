import os
import shutil

import pytest

from stand_in_driver import HostDriver, StandInDriver
from tirx.backend.cpu.compiler import find_compiler
from tirx.backend.cuda.devices import find_gpu


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not find_gpu():
        pytest.skip("there is no GPU")
    # In CI a missing compiler fails these tests instead.
    has_compilers = find_compiler() and shutil.which("c++")
    if item.get_closest_marker("native") and not has_compilers and not os.environ.get("CI"):
        pytest.skip("there is no C and C++ compiler")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIRX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def driver(monkeypatch):
    """A stand-in for NVIDIA's, with two GPUs."""
    return StandInDriver(monkeypatch)


@pytest.fixture
def emulated_gpu(monkeypatch, tmp_path_factory):
    """The same, but it runs the generated C++ on the host."""
    return HostDriver(monkeypatch, tmp_path_factory)
