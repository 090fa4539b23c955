import pytest

from support.loading import loader_threads


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not loader_threads()
