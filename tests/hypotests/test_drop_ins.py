"""What all stand-ins for SciPy's tests share: its values, axes, missing values and fields."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es

from support import every_holder, quietly

NORMAL = stats.norm(0.1, 1.3).cdf
# The name, the number of samples, further positional arguments, and options.
CALLS = [
    ("ttest_1samp", 1, [0.2], {}),
    ("ttest_1samp", 1, [0], {"alternative": "less"}),
    ("ttest_rel", 2, [], {}),
    ("ttest_rel", 2, [], {"alternative": "greater"}),
    ("ttest_ind", 2, [], {}),
    ("ttest_ind", 2, [], {"equal_var": False, "alternative": "less"}),
    ("ttest_ind", 2, [], {"trim": 0.2}),
    ("ttest_ind", 2, [], {"trim": 0.3, "equal_var": False}),
    ("f_oneway", 3, [], {}),
    ("f_oneway", 4, [], {"equal_var": False}),
    ("ks_1samp", 1, [NORMAL], {}),
    ("ks_1samp", 1, [stats.t.cdf], {"args": (4,), "alternative": "less"}),
    ("ks_1samp", 1, [stats.expon.cdf], {"args": (-3, 3), "alternative": "greater"}),
    ("ks_1samp", 1, [stats.uniform(-2, scale=4).cdf], {"method": "approx"}),
    ("ks_1samp", 1, [NORMAL], {"method": "asymp"}),
    ("ks_2samp", 2, [], {}),
    ("ks_2samp", 2, [], {"alternative": "less"}),
    ("ks_2samp", 2, [], {"alternative": "greater"}),
    ("ks_2samp", 2, [], {"method": "asymp"}),
    ("ks_2samp", 2, [], {"method": "asymp", "alternative": "greater"}),
    ("cramervonmises", 1, ["norm"], {}),
    ("mannwhitneyu", 2, [], {}),
    ("mannwhitneyu", 2, [], {"method": "exact", "alternative": "less"}),
    ("mannwhitneyu", 2, [], {"use_continuity": False, "alternative": "greater"}),
    ("wilcoxon", 1, [], {}),
    ("wilcoxon", 2, [], {"alternative": "less"}),
    ("wilcoxon", 2, [], {"method": "asymptotic", "correction": True}),
    ("kruskal", 3, [], {}),
]


class Call:
    def __init__(self, name, count, extra, options):
        self.name, self.count, self.extra, self.options = name, count, extra, options
        self.paired = name in ("ttest_rel", "wilcoxon")

    def draw(self, rng, shape, axis=-1):
        """Samples whose lengths differ, unless they are paired."""
        shapes = np.tile(shape, (self.count, 1))
        shapes[:, axis] += 0 if self.paired else 3 * np.arange(self.count)
        return [rng.normal(0.1 * j, size=each) for j, each in enumerate(shapes)]

    def __call__(self, samples, library=es, **options):
        return getattr(library, self.name)(*samples, *self.extra, **self.options, **options)

    def agrees(self, samples, **options):
        ours = quietly(self, samples, **options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            theirs = self(samples, stats, **options)
        # SciPy's one-sample laws are approximate; test_distances.py has exact values for them.
        slack = {"ks_1samp": 1e-6, "cramervonmises": np.where(theirs.pvalue < 0.02, 1e-3, 1e-7)}
        names = ["statistic", "pvalue", "df", "zstatistic"]
        if self.name == "ks_1samp":
            names += ["statistic_location", "statistic_sign"]
        for name in filter(lambda name: hasattr(theirs, name), names):
            assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
            atol = slack.get(self.name, 1e-13) if name == "pvalue" else 1e-13
            pair = getattr(ours, name), getattr(theirs, name)
            assert np.isclose(*pair, rtol=1e-9, atol=atol, equal_nan=True).all(), (name, pair)
        if hasattr(theirs, "confidence_interval"):
            assert_allclose(ours.confidence_interval(0.9), theirs.confidence_interval(0.9), 1e-9)


def cases(calls):
    ids = [f"{name} {' '.join(map(str, options.values()))}" for name, _, _, options in calls]
    return pytest.mark.parametrize("call", [Call(*each) for each in calls], ids=ids)


every_call = cases(CALLS)
every_function = cases(list({each[0]: each for each in CALLS[::-1]}.values()))


@every_call
@pytest.mark.parametrize("n", [7, 30, 131])
def test_values_are_scipys(call, n, rng):
    call.agrees(call.draw(rng, [n]))


@every_function
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [0, -2, 2, None, (0, 2)])
def test_axes(call, axis, keepdims, rng):
    along = axis if isinstance(axis, int) else 0
    call.agrees(call.draw(rng, [6, 5, 7], along), axis=axis, keepdims=keepdims)


@cases([each for each in CALLS if each[1] > 1 and not each[3]])
def test_samples_broadcast(call, rng):
    shapes = [(3, 1, 12), (4, 12), (12,)]
    call.agrees([rng.normal(size=shape) for shape in shapes[: call.count]], axis=-1)


@every_function
@pytest.mark.parametrize("nan_policy", ["omit", "propagate"])
def test_missing_values(call, nan_policy, rng):
    samples = call.draw(rng, [9, 20])
    for sample in samples:
        sample[3:][rng.random(sample[3:].shape) < 0.1] = np.nan
    samples[0][8] = np.nan
    call.agrees(samples, axis=1, nan_policy=nan_policy)
    with pytest.raises(ValueError, match=r"\[\d, \d+\] is nan"):
        call(samples, axis=1, nan_policy="raise")


@every_function
def test_masked_entries_are_left_out_but_a_nan_beside_them_spreads(call, rng):
    samples = call.draw(rng, [3, 15])
    samples[0][0, 2] = samples[0][1, 5] = np.nan
    hidden = np.zeros(samples[0].shape, dtype=bool)
    hidden[:, 2] = True
    found = call([np.ma.masked_array(samples[0], hidden), *samples[1:]], axis=1)
    kept = [np.delete(s, 2, 1) if call.paired or not j else s for j, s in enumerate(samples)]
    assert_array_equal(tuple(found), tuple(call(kept, axis=1)))
    assert_array_equal(np.isnan(found.pvalue), [False, True, False])


@every_function
def test_empty_samples_give_nan_and_one_warning(call, rng):
    with pytest.warns(es.EstimandWarning, match="no observations") as seen:
        assert np.isnan(tuple(call([[]] * call.count))).all()
    assert len(seen) == 1
    assert call([np.empty((0, 5))] * call.count, axis=1).pvalue.shape == (0,)


@every_function
@every_holder
def test_any_container(call, hold, rng):
    samples = [rng.integers(9, size=(14, 2)).astype(float) for _ in range(call.count)]
    assert_array_equal(tuple(call(map(hold, samples))), tuple(call(samples)))
    columns = [sample[:, 0].copy() for sample in samples]
    assert tuple(call(map(hold, columns))) == tuple(call(columns))


@every_call
def test_a_batch_gives_what_each_problem_gives_alone(call, rng):
    samples = call.draw(rng, [9001, 8])
    for sample in samples:
        sample[::2] = sample[::2].round(1)
    before = [sample.copy() for sample in samples]
    found = np.array(tuple(call(samples, axis=1, workers=2)))
    assert_array_equal(tuple(call([s.T.copy() for s in samples], workers=1)), found)
    for row in [0, 1, 2, 4097, 8999, 9000]:
        assert_array_equal(tuple(call([sample[row] for sample in samples])), found[:, row])
    assert all(map(np.array_equal, samples, before))


@every_function
def test_long_samples(call, rng):
    samples = call.draw(rng, [270_000])
    samples = [s - s.mean() + 0.004 * j for j, s in enumerate(samples)]
    if call.name == "ks_1samp":
        samples = [0.1 + 1.3 * samples[0]]
    if call.name == "ttest_1samp":
        samples[0] += 0.201
    call.agrees(samples)


@every_function
def test_results_unpack_index_and_pickle(call, rng):
    result = call(call.draw(rng, [10]))
    statistic, pvalue = pickle.loads(pickle.dumps(result))
    assert (statistic, pvalue) == (result.statistic, result[1]) == result[:2]
    assert isinstance(pvalue, np.float64)
    assert result._asdict()["pvalue"] == pvalue
    assert "pvalue=" in repr(result)


def test_options_ignore_case_and_take_scipys_other_names(rng):
    x, y = rng.normal(size=(2, 12))
    expected = es.ks_2samp(x, y, "greater", "asymp").pvalue
    assert es.ks_2samp(x, y, "G", mode="Asymp", nan_policy="OMIT").pvalue == expected
    assert es.wilcoxon(x, mode="approx").method == "asymptotic"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: es.ttest_ind(x, x, alternative="up"), ValueError, "alternative must be"),
        (lambda x: es.ttest_ind(x, x, trim=0.5), ValueError, "trim must be"),
        (lambda x: es.ttest_ind(x, x, method="exact"), ValueError, "PermutationMethod"),
        (lambda x: es.ttest_ind(x, x, equal_var="no"), TypeError, "equal_var must be"),
        (lambda x: es.ttest_ind(x, x[:, :2]), ValueError, r"a \(4, 3\), b \(4, 2\)"),
        (lambda x: es.ttest_rel(x, x[:3]), ValueError, "have 4 and 3"),
        (lambda x: es.ttest_1samp(x, x), ValueError, "popmean must have length 1"),
        (lambda x: es.ttest_1samp(x, 0, axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda x: es.ttest_1samp(x, 0, workers=0), ValueError, "workers"),
        (lambda x: es.f_oneway(x), TypeError, "at least two samples"),
        (lambda x: es.kruskal(x), ValueError, "at least two samples"),
        (lambda x: es.mannwhitneyu(["a"], x), TypeError, "x must hold real numbers"),
        (lambda x: es.ks_1samp(x, stats.norm.pdf), ValueError, "no distribution function"),
        (lambda x: es.ks_1samp(x, np.sum), ValueError, "cdf gave shape"),
        (lambda x: es.ks_1samp(x, x), TypeError, "cdf must be a function"),
        (lambda x: es.cramervonmises(x, "normal"), ValueError, "must name a distribution"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(np.arange(12.0).reshape(4, 3))
