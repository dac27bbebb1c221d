"""Classical and rank tests."""

import numpy as np
import scipy.stats

import estimand as es

from racing import Race, peer


class DropIn(Race):
    """The same call to both libraries, on normal samples along the first axis."""

    name, samples, extra, shape = "", 2, (), (30,)

    def draw(self, rng):
        return rng.normal(size=(self.samples, *self.shape))

    def prepare(self, rng):
        self.data = list(self.draw(rng))

    def call(self, library, data):
        result = getattr(library, self.name)(*data, *self.extra, axis=0)
        return result if self.name == "rankdata" else result.pvalue

    def estimand(self):
        return self.call(es, self.data)

    @peer("SciPy")
    def scipy(self):
        return self.call(scipy.stats, self.data)


class TestSmirnov(DropIn):
    title, target, name, shape = "two-sample KS, 1e6 each", 5, "ks_2samp", (10**6,)
    rtol = 2e-6


class TestSmirnovTied(TestSmirnov):
    title, shape = "two-sample KS, 8e5 each, Poisson counts", (800_000,)

    def draw(self, rng):
        return rng.poisson(20, (2, *self.shape)).astype(float)


class TestSmirnovSorted(TestSmirnov):
    title = "two-sample KS, 1e6 and 7e5, sorted, heavy tails"

    def draw(self, rng):
        return [np.sort(rng.standard_cauchy(n)) for n in (10**6, 700_000)]


class TestRankSum(DropIn):
    title, target, name, shape = "rank-sum with ties, 1e6 each", 8, "mannwhitneyu", (10**6,)

    def draw(self, rng):
        return super().draw(rng).round(2)


class TestRankSumUntied(TestRankSum):
    title, shape = "rank-sum, 1.2e6 each, no ties", (1_200_000,)
    draw = DropIn.draw


class TestRankSumSorted(TestRankSum):
    title = "rank-sum with ties, 1e6 each, sorted"

    def draw(self, rng):
        return np.sort(super().draw(rng))


class Batched(DropIn):
    """Where SciPy loops in Python, it gets a part of the batch, and times are per problem."""

    target, shape, share = 3, (30, 100_000), 1

    def units(self, answer):
        return answer.shape[-1]

    def error(self, answer):
        return super().error(answer[..., : self.expected.shape[-1]])

    @peer("SciPy")
    def scipy(self):
        return self.call(scipy.stats, [x[:, : x.shape[1] // self.share] for x in self.data])


NORMAL = (scipy.stats.norm.cdf,)
DROP_INS = {
    "rankdata": {"samples": 1},
    "ttest_1samp": {"samples": 1, "extra": (0,)},
    "ttest_ind": {},
    "ttest_rel": {},
    "f_oneway": {"samples": 3},
    "ks_1samp": {"samples": 1, "extra": NORMAL, "share": 50},
    "ks_2samp": {"share": 50},
    # SciPy's p-values are approximate, most of all in the tail.
    "cramervonmises": {"samples": 1, "extra": NORMAL, "rtol": 1e-4, "share": 5},
    "mannwhitneyu": {},
    "wilcoxon": {},
    "kruskal": {"samples": 3},
}
for name, settings in DROP_INS.items():
    for label, base, particular in [
        ("Single", DropIn, {"title": f"{name}, n = 30", "target": 10}),
        ("Batch", Batched, {"title": f"{name}, per sample in a batch of 1e5, n = 30"}),
    ]:
        race = f"Test{label}_{name}"
        globals()[race] = type(race, (base,), {"name": name, **settings, **particular})


class TestSignedRanksTied(Batched):
    """Ours is exact with ties, where SciPy's default is the normal approximation."""

    title, name = "wilcoxon with ties, per sample in a batch of 1e5, n = 30", "wilcoxon"

    def draw(self, rng):
        return rng.poisson(30, (2, *self.shape)).astype(float)

    def truth(self):
        """The law of the sum of doubled ranks, by multiplying polynomials."""
        pvalues = []
        for gaps in (self.data[0] - self.data[1]).T[:50]:
            signs, law = gaps[gaps != 0], np.ones(1)
            doubled = (2 * scipy.stats.rankdata(abs(signs))).astype(int)
            for rank in doubled:
                law = (np.pad(law, (0, rank)) + np.pad(law, (rank, 0))) / 2
            smaller = min(doubled[signs > 0].sum(), doubled[signs < 0].sum())
            pvalues.append(min(2 * law[: smaller + 1].sum(), 1))
        return pvalues
