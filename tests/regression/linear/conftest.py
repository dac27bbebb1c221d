import pytest

from estimand._core import threads


@pytest.fixture(autouse=True)
def serial_blas():
    """Threads slow the many small reference factorisations badly on a busy machine."""
    with threads.serial_blas:
        yield
