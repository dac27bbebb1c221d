"""Smoothing."""

import numpy as np
import scipy.interpolate
import scipy.linalg
import scipy.stats

import estimand as es

from racing import Race, TimedElsewhere, peer


def wave(x):
    return 16 * x * (1 - x) * (x - 0.4)


def kalman_smoother(x, y, lam):
    """The spline by the covariance form of the smoother, in extended precision, for sorted x.

    The start is exact: the fit is linear in the first value and slope, which least squares finds.
    """
    x, y = x.astype(np.longdouble), y.astype(np.longdouble)
    gaps, q = np.append(np.diff(x), 0), 1 / np.longdouble(lam)
    columns = np.column_stack([y, np.ones_like(x), x - x[0]])
    value, slope, a, b, c = np.zeros(3, np.longdouble), np.zeros(3, np.longdouble), 0, 0, 0
    innovations, gains = np.empty_like(columns), np.empty_like(columns)
    for i, d in enumerate(gaps):
        f = a + 1
        innovations[i] = v = columns[i] - value
        gains[i] = k0, k1, _ = (a + d * b) / f, b / f, f
        value, slope = value + d * slope + k0 * v, slope + k1 * v
        a, b, c = a / f, b / f, c - b * b / f
        a, b, c = a + d * (2 * b + d * c) + q * d**3 / 3, b + d * c + q * d * d / 2, c + q * d
    gram = (innovations.T / gains[:, 2]) @ innovations
    start = np.linalg.solve(gram[1:, 1:].astype(float), gram[1:, 0].astype(float))
    v, r0, r1 = innovations @ np.r_[1, -start], 0, 0
    for i in reversed(range(len(x))):
        residual = v[i] / gains[i, 2] - gains[i, 0] * r0 - gains[i, 1] * r1
        y[i] -= residual
        r0, r1 = r0 + residual, r1 + gaps[i] * r0
    return y.astype(float)


class TestSpline(Race):
    title, target, n = "smoothing spline, given lam, n = 1e6, sorted", 10, 10**6

    def prepare(self, rng):
        self.x = np.sort(rng.random(self.n))
        self.y = wave(self.x) + rng.normal(0, 0.3, self.n)

    def in_order(self, fit):
        """The peers need sorted x."""
        return fit(self.x, self.y)

    def truth(self):
        return self.in_order(lambda x, y: kalman_smoother(x, y, 0.1))

    def estimand(self):
        return es.smoothing_spline(self.x, self.y, lam=0.1).fitted

    @peer("csaps")
    def csaps(self):
        from csaps import csaps

        return self.in_order(lambda x, y: csaps(x, y, x, smooth=1 / 1.1))

    @peer("SciPy")
    def scipy(self):
        return self.in_order(lambda x, y: scipy.interpolate.make_smoothing_spline(x, y, lam=0.1)(x))


class TestSplineUnsorted(TestSpline):
    title = "smoothing spline, given lam, n = 1e6, unsorted"

    def prepare(self, rng):
        self.x = rng.beta(2, 3, self.n)
        self.y = wave(self.x) + rng.normal(0, 0.3, self.n)

    def in_order(self, fit):
        order, out = np.argsort(self.x), np.empty(self.n)
        out[order] = fit(self.x[order], self.y[order])
        return out


class TestSplineGCV(Race):
    title, rtol, n = "smoothing spline by GCV, n = 1e4", 1e-3, 10**4
    prepare = TestSpline.prepare

    def truth(self):
        """GCV minimised over SciPy's least-squares splines with 200 knots and an exact penalty."""
        knots = np.r_[0, 0, 0, np.linspace(0, 1, 200), 1, 1, 1]
        basis = scipy.interpolate.BSpline(knots, np.eye(202), 3)
        nodes = (np.arange(199)[:, None] + 0.5 + np.array([-1, 1]) / 12**0.5).ravel() / 199
        B, curvature = basis(self.x), basis(nodes, 2)
        gram, penalty = B.T @ B, curvature.T @ curvature / len(nodes)

        def fit(lam):
            inverse = np.linalg.inv(gram + lam * penalty)
            fitted = B @ (inverse @ (self.y @ B))
            return np.sum((self.y - fitted) ** 2) / (self.n - np.sum(inverse * gram)) ** 2, fitted

        return min(map(fit, np.logspace(-4, 1, 500)), key=lambda found: found[0])[1]

    def estimand(self):
        return es.smoothing_spline(self.x, self.y).fitted

    @peer("R smooth.spline")
    def r(self):
        call = "fitted(smooth.spline(x, y, all.knots=TRUE))"
        return TimedElsewhere(call, x=self.x, y=self.y)


class TestPoissonSpline(Race):
    """Errors are from the true mean, and about sqrt(edf / n). mgcv keeps its default basis size."""

    title, target, rtol, n = "Poisson spline by REML, n = 1e5", 5, 0.02, 10**5

    def prepare(self, rng):
        self.x = rng.random(self.n)
        self.y = rng.poisson(self.truth()).astype(float)

    def truth(self):
        return np.exp(wave(self.x))

    def error(self, answer):
        return np.sqrt(np.mean((answer / self.expected - 1) ** 2))

    def estimand(self):
        return es.smoothing_spline(self.x, self.y, family="poisson").fitted

    @peer("R mgcv::gam")
    def r(self):
        call = 'fitted(gam(y ~ s(x, bs="cr", k=10), family=poisson, method="REML"))'
        return TimedElsewhere(call, "mgcv", x=self.x, y=self.y)


class TestSplineGrowth(Race):
    """The peer is ourselves, 13 times on a tenth of the data."""

    title, target = "smoothing spline, n = 1e7, against 13 fits at 1e6", 1
    n, rtol = 10**7, 0.01
    prepare = TestSpline.prepare

    def truth(self):
        return wave(self.x)

    def error(self, answer):
        return 0 if len(answer) < self.n else super().error(answer)

    estimand = TestSpline.estimand

    @peer("13 fits")
    def smaller(self):
        if not hasattr(self, "tenth"):
            self.tenth = self.x[::10].copy(), self.y[::10].copy()
        for _ in range(13):
            fitted = es.smoothing_spline(*self.tenth, lam=0.1).fitted
        return fitted
