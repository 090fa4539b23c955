"""The devices that tests run on, a kernel cache of their own, and repeatable Hypothesis runs."""

import os
import shutil
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", help="run only the tests that take a device, on this one instead of the CPU")
    parser.addoption("--reversed", action="store_true", help="run the emulator's threads from last to first")


def pytest_configure(config):
    # A shell's background job starts with Ctrl-C ignored, and tests that send it would wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "cpu_only: about the host alone")
    config.addinivalue_line("markers", "gpu_only: about the kernels of CUDA and the emulator alone")
    config.addinivalue_line("markers", "huge: too large for the emulator")
    config.addinivalue_line("markers", "hardware: about libraries that need a real GPU")
    if config.getoption("reversed"):
        from stridewise_kernels.cuda.emulator.machine import Emulator

        Emulator.is_reversed = True
    if not os.environ.get("STRIDEWISE_CACHE_DIR"):
        folder = os.environ["STRIDEWISE_CACHE_DIR"] = tempfile.mkdtemp(prefix="stridewise-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_generate_tests(metafunc):
    """The `device` fixture."""
    if "device" in metafunc.fixturenames:
        import stridewise as sw

        metafunc.parametrize("device", [sw.empty(0, device=metafunc.config.getoption("device")).device])


def pytest_collection_modifyitems(config, items):
    chosen = config.getoption("device")
    unfit = {"gpu_only"} if chosen in (None, "cpu") else {"cpu_only"}
    unfit |= {"huge", "hardware"} if chosen == "emulator" else set()
    items[:] = [
        item
        for item in items
        if (chosen is None or "device" in item.fixturenames) and not any(map(item.get_closest_marker, unfit))
    ]


@pytest.fixture(autouse=True, scope="session")
def compiled_shortcuts():
    """Or they would be compiled during whichever test made the thousandth call."""
    from stridewise import shortcuts

    shortcuts.compile_all()


@pytest.fixture
def set_threads():
    """`sw.set_num_threads`, undone after the test."""
    import stridewise as sw

    before = sw.get_num_threads()
    yield sw.set_num_threads
    sw.set_num_threads(before)


@pytest.fixture
def traces(monkeypatch):
    """The function of each trace that `sw.compile` makes."""
    from stridewise.compiler.specialisation import Specialisation

    traced, first_call = [], Specialisation.first_call

    def noting(self, *arguments):
        traced.append(self._function)
        return first_call(self, *arguments)

    monkeypatch.setattr(Specialisation, "first_call", noting)
    return traced
