import pytest

from support import reference


@pytest.fixture
def r_test():
    """One of R's reference tests, by name."""
    return {case["test"]: case for case in reference("r.json")["tests"]}.get
