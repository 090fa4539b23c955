import pytest

from stridewise.lab import registration


@pytest.fixture(autouse=True)
def without_leftover_variants():
    with registration.provisionally():
        yield
