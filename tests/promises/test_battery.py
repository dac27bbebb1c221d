"""The promises of docs/conventions.md, asked of every public call.

Each file calls_<subject>.py has the subject's CALLS, and names in WITHOUT_DATA its other functions.
Set HYPOTHESIS_PROFILE=thorough for a longer, unseeded search.
"""

import copy
import importlib
import inspect
import multiprocessing
import pickle
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es

from promises.registry import CALLS, LISTS
from support import HOLDERS, quietly

seeds, extra_rows = st.integers(0, 2**32), st.integers(0, 40)


def every(condition=lambda call: True):
    return pytest.mark.parametrize("call", list(filter(condition, CALLS)), ids=str)


def sample(call, seed=0, extra=0):
    return call.data(np.random.default_rng(seed), call.smallest + extra)


def numbers(call, *arrays, **options):
    return quietly(call.numbers, *arrays, **options)


def assert_close(call, found, expected, loss=1):
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert_allclose(found, expected, rtol=call.rtol * loss, atol=call.rtol * loss * size)


@pytest.mark.parametrize("subject", LISTS)
def test_every_public_function_has_joined(subject):
    package = importlib.import_module(f"estimand.{subject}")
    public = {name for name in package.__all__ if inspect.isfunction(getattr(package, name))}
    joined = {call.function.__name__ for call in LISTS[subject].CALLS}
    assert public - joined == set(LISTS[subject].WITHOUT_DATA)


@every()
def test_every_container_and_dtype_and_unchanged_inputs(call):
    arrays = sample(call)
    expected = call.numbers(*copy.deepcopy(arrays))
    assert np.isfinite(expected).any()
    for name, hold in HOLDERS.items():
        held = [hold(array.copy()) for array in arrays]
        try:
            assert_close(call, call.numbers(*held), expected)
        except Exception as error:
            error.add_note(f"held as: {name}")
            raise
        for before, after in zip(arrays, held, strict=True):
            assert_array_equal(np.asarray(after, dtype=float), before)


@every()
@given(seed=seeds, extra=extra_rows, names=st.permutations(list(HOLDERS)))
def test_mixed_containers(call, seed, extra, names):
    arrays = sample(call, seed, extra)
    held = [HOLDERS[name](array.copy()) for name, array in zip(names, arrays, strict=False)]
    assert_close(call, numbers(call, *held), numbers(call, *arrays))


@every(lambda call: call.units)
@given(
    seed=seeds, power=st.sampled_from([-120, -30, 3, 40, 120]), shift=st.sampled_from([0, -(2**20)])
)
def test_units_and_shifts(call, seed, power, shift):
    arrays = sample(call, seed)
    expected = numbers(call, *arrays)
    for units in call.units:
        # Both are exact in floating point, so the moved data are the same data.
        scale, moved = 3 * 2.0**power, list(arrays)
        offset = scale * shift * units.shifts
        for place in units.places:
            moved[place] = scale * arrays[place] + offset
        found = units.back(numbers(call, *moved), scale, offset)
        assert_close(call, found, expected, loss=1000 if offset else 10)


@every(lambda call: "nan_policy" in call.parameters)
@given(seed=seeds, row=st.integers(0, 100), which=st.integers(0, 5))
def test_missing_values(call, seed, row, which):
    arrays = sample(call, seed, 1)
    which, row = which % len(arrays), row % len(arrays[0])
    kept = [np.delete(a, row, 0) if call.paired or j == which else a for j, a in enumerate(arrays)]
    expected, holed = numbers(call, *kept), [array.copy() for array in arrays]
    holed[which].reshape(len(holed[which]), -1)[row, 0] = np.nan
    assert_close(call, numbers(call, *holed, nan_policy="OMIT"), expected)
    with pytest.raises(ValueError, match=r"(?i)nan|missing"):
        numbers(call, *holed, nan_policy="raise")
    if call.parameters["nan_policy"].default == "propagate":
        assert np.isnan(numbers(call, *holed)).any()
    holed[which] = np.ma.masked_equal(np.nan_to_num(holed[which], nan=999), 999)
    assert_close(call, numbers(call, *holed), expected)


DEGENERATE = {
    "empty": lambda array: array[:0],
    "one row": lambda array: array[:1],
    "two rows": lambda array: array[:2],
    "constant": np.ones_like,
    "zero": np.zeros_like,
    "infinite": lambda array: np.where(np.arange(len(array)) == 3, np.inf, array.T).T,
    "nan": lambda array: np.full_like(array, np.nan),
}


@every()
@pytest.mark.parametrize("kind", DEGENERATE)
def test_degenerate_data_give_a_limit_a_warning_or_a_clear_error(call, kind):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", es.EstimandWarning)
        try:
            found = call.numbers(*map(DEGENERATE[kind], sample(call)))
        except (ValueError, es.ConvergenceError) as error:
            frames = inspect.getinnerframes(error.__traceback__, 1)
            ours = frames[-1].frame.f_globals.get("__name__", "").startswith("estimand.")
            source = frames[-1].code_context
            if not (ours and (source is None or "raise" in source[0])):
                raise
            return
    policy = call.parameters.get("nan_policy")
    propagates = kind == "nan" and policy is not None and policy.default == "propagate"
    assert caught or propagates or not np.isnan(found).any()
    assert kind != "nan" or np.isnan(found).any()


@every(lambda call: call.batch)
@given(seed=seeds, extra=extra_rows)
def test_a_batch_is_its_single_calls(call, seed, extra):
    problems = [sample(call, [seed, j], extra) for j in range(3)]
    found = quietly(call.batch_numbers, *map(np.array, zip(*problems, strict=True)))
    assert_close(call, found, np.array([numbers(call, *arrays) for arrays in problems]))


@every(lambda call: {"workers", "rng"} & set(call.parameters))
def test_a_seed_gives_the_same_bits_on_any_workers(call):
    arrays = call.data(np.random.default_rng(0), call.large)
    options = [{"workers": 1}, {"workers": 3}] if "workers" in call.parameters else [{}, {}]
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    assert_array_equal(*(numbers(call, *arrays, **option) for option in options))
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@every()
def test_results_pickle_and_print(call):
    result = call.result(*sample(call))
    assert_array_equal(call.read(pickle.loads(pickle.dumps(result))), call.read(result))
    text = repr(quietly(call.result, *call.data(np.random.default_rng(0), 15 * call.smallest)))
    assert isinstance(result, np.ndarray | tuple) or (len(text) < 2500 and " at 0x" not in text)
    if hasattr(result, "summary"):
        assert result._repr_html_().startswith("<table>")
        assert len(result.to_frame()) == len(result.summary().rows)


def all_numbers():
    return [call.numbers(*sample(call)) for call in CALLS]


def test_calls_from_several_threads_and_after_a_fork():
    expected = all_numbers()

    def check():
        for call, found, wanted in zip(CALLS, all_numbers(), expected, strict=True):
            assert_array_equal(found, wanted, err_msg=str(call))

    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(check), pool.submit(check)]:
            future.result()
    if "fork" in multiprocessing.get_all_start_methods():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            (process := multiprocessing.get_context("fork").Process(target=check)).start()
        process.join(300)
        process.kill()
        assert process.exitcode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@every(lambda call: call.endless)
def test_a_long_call_can_be_interrupted(call):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    # It repeats, since Python drops an interrupt that lands in a finaliser.
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            call.endless()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
