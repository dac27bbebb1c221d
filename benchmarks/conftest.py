import numpy as np
import pytest

import racing


def pytest_generate_tests(metafunc):
    if "contender" in metafunc.fixturenames:
        metafunc.parametrize("contender", ["estimand", *metafunc.cls.peers()])


@pytest.fixture(scope="class")
def prepared(request):
    race = request.cls()
    race.prepare(np.random.default_rng(2027))
    yield race
    vars(race).clear()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("time of the fastest peer over ours")
    for line in racing.markdown_tables():
        terminalreporter.write_line(line)
