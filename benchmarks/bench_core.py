"""Start-up, interruption, leaks and very long arrays."""

import gc
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import estimand as es

from racing import note


@pytest.fixture(scope="module")
def calls():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "tests")
        from promises.registry import CALLS

        return CALLS


def test_start_up():
    """An editable install first asks whether it must rebuild, so measure a real one."""

    def seconds(code):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True)
        return time.perf_counter() - began

    codes = ["import estimand as es; es.quantile([1, 2], 0.5)", "import scipy.linalg"]
    ours, theirs = np.median([list(map(seconds, codes)) for _ in range(15)], axis=0) * 1e3
    note(
        "a new process: import and a first quantile",
        f"{ours:.0f} ms; `import scipy.linalg` {theirs:.0f} ms",
    )
    assert ours < theirs + 50


@pytest.mark.filterwarnings("ignore")
def test_the_delay_of_an_interrupt(calls):
    previous, delays = signal.signal(signal.SIGALRM, signal.default_int_handler), {}
    for call in calls:
        if call.endless:
            began = time.perf_counter()
            signal.setitimer(signal.ITIMER_REAL, 0.7, 2)
            with pytest.raises(KeyboardInterrupt):
                call.endless()
            signal.setitimer(signal.ITIMER_REAL, 0)
            delays[str(call)] = time.perf_counter() - began - 0.7
    signal.signal(signal.SIGALRM, previous)
    worst = max(delays, key=delays.get)
    note(f"longest wait after Ctrl-C, of {len(delays)} calls", f"{delays[worst]:.2f} s (`{worst}`)")
    assert delays[worst] < 1


def held_bytes():
    """What glibc has handed out, which counts the kernels' own allocations too."""
    import ctypes

    class Totals(ctypes.Structure):
        _fields_ = [(f"field{j}", ctypes.c_size_t) for j in range(10)]

    mallinfo = ctypes.CDLL("libc.so.6").mallinfo2
    mallinfo.restype = Totals
    gc.collect()
    totals = mallinfo()
    return totals.field4 + totals.field7 + 32 * sys.getallocatedblocks()


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
@pytest.mark.filterwarnings("ignore")
def test_repeated_calls_do_not_leak(calls):
    gc.collect()
    gc.freeze()
    growth = {}
    for call in calls:
        arrays, rounds = call.data(np.random.default_rng(0), call.smallest), []
        # Caches fill up and then stay; a leak grows in every round.
        while len(rounds) < 2 or (min(rounds) > 8 and len(rounds) < 40):
            before = held_bytes()
            for _ in range(10):
                call.numbers(*arrays)
            rounds.append((held_bytes() - before) / 10)
        growth[str(call)] = min(rounds)
    gc.unfreeze()
    leaking = {name: size for name, size in growth.items() if size > 8}
    note(f"calls that keep over 8 bytes each time, of {len(growth)}", str(leaking or "none"))
    assert not leaking


def test_more_than_two_billion_elements():
    n = 2**31 + 2**20
    x = np.tile(np.arange(256, dtype=np.uint8), n // 256)
    x[-3:] = 0
    zeros = n // 256 + 3
    assert es.order_statistics(x, [zeros, zeros + 1, n]).tolist() == [0, 1, 255]
    assert es.quantile(x, 0.501) == 128
    # The columns are shifts of one vector, so that X has the elements without the bytes.
    rows, columns = 2**23 + 2**12, 256
    base = np.random.default_rng(0).normal(size=rows + columns)
    X = np.lib.stride_tricks.sliding_window_view(base, columns)[:rows]
    y = X[:, 0] - 2 * X[:, -1] + 3
    np.testing.assert_allclose(es.lm(X, y).coef[[0, 1, 2, -1]], [3, 1, 0, -2], atol=1e-9)
    note("over 2^31 elements", "order statistics and least squares are right")
