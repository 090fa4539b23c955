"""The devices that tests run on, a kernel cache of their own, and repeatable Hypothesis runs."""

import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

DEVICES = ["cpu"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only: too large for an emulator, or about the host alone")
    if not os.environ.get("STRIDEWISE_CACHE_DIR"):
        folder = os.environ["STRIDEWISE_CACHE_DIR"] = tempfile.mkdtemp(prefix="stridewise-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_generate_tests(metafunc):
    """The `device` fixture."""
    if "device" in metafunc.fixturenames:
        devices = ["cpu"] if metafunc.definition.get_closest_marker("cpu_only") else DEVICES
        metafunc.parametrize("device", devices)


@pytest.fixture
def set_threads():
    """`sw.set_num_threads`, undone after the test."""
    import stridewise as sw

    before = sw.get_num_threads()
    yield sw.set_num_threads
    sw.set_num_threads(before)
