"""The bootstrap of a regression fit."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from estimand._core import threads
from estimand._core.typing import Floats, Key
from estimand.regression._irls import TOTALS
from estimand.regression.firth import fit_firth
from estimand.regression.irls import Model
from estimand.regression.negative_binomial import solve_with_theta
from estimand.regression.rescue import Rescued
from estimand.regression.solving import Solution, solve, solve_each
from estimand.resampling import intervals, schemes
from estimand.resampling.fitted import Fitted
from estimand.resampling.functions import Function
from estimand.resampling.intervals import Replicates
from estimand.resampling.perturbations import perturbation
from estimand.resampling.plans import Omissions, Plan
from estimand.resampling.schemes import Parametric, Residual, Scheme, Wild
from estimand.resampling.sources import LeaveOneOut, Run

# With more units than this, none matters enough for its refit to differ from the linear one.
_MOST_JACKKNIFED = 200


class _Refitter:
    """Fits the model again with each row of a plan's weights as frequencies."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.fit = fitted, fitted.fit
        estimate = fitted.state.estimate
        self.reported = fitted.model.data.encoding.reported
        aliased = () if estimate.aliased is None else estimate.aliased.columns
        self.order = self.reported[~np.isin(self.reported, aliased)]
        self.start = None if self.fit._estimates.special else estimate.coef

    def _solve(self, model: Model) -> Solution:
        def with_theta(one: Model) -> Rescued:
            solution = solve_with_theta(one)[0]
            return Rescued(solution.estimates[0], solution.fitted[0], solution.totals[0])

        if self.fit.firth:
            return solve_each(model, lambda one: fit_firth(one, self.order), TOTALS)
        if self.fit._thetas is not None:
            return solve_each(model, with_theta, TOTALS)
        return solve(model, self.start, order=self.order)

    def _refit(self, plan: Plan, batch: slice, studentised: bool) -> Floats:
        frequencies = self.fitted.by_row(plan.layout.by_row(plan.weights(batch)))
        sources = np.zeros((len(frequencies), 5), dtype=np.intp)
        sources[:, 3] = np.arange(len(sources))
        model = self.fitted.model
        data = replace(
            model.data, frequencies=frequencies, sources=sources, batch_shape=(len(sources),)
        )
        estimates, _, totals = self._solve(replace(model, data=data))
        coefs = estimates.raw_coefs(self.reported)
        for fit, estimate in estimates.special.items():
            if estimate.aliased is not None:
                # Without a factor's reference level, say, the other coefficients change meaning.
                new = np.isin(estimate.aliased.columns, self.order)
                scales = np.abs(self.fitted.to_coef).max(axis=1, keepdims=True, initial=0)
                shares = np.abs(estimate.aliased.vectors[self.reported][:, new])
                shares /= np.where(scales > 0, scales, np.inf)
                coefs[fit, (shares > 1e-8 * shares.max(axis=0)).any(axis=1)] = np.nan
        if not studentised:
            return coefs.T
        errors = estimates.unit_errors(self.reported)
        if self.fit._free_dispersion:
            df = totals["count"] - self.fit.edf
            errors *= np.sqrt(totals["pearson"] / np.where(df > 0, df, np.nan))[:, None]
        return np.stack([coefs.T, errors.T])

    def __call__(self, plan: Plan, count: int, run: Run, studentised: bool = False) -> Floats:
        """The coefficients, and if `studentised` their standard errors along a first axis."""
        shape = (2,) * studentised + (len(self.reported),)
        size = run.batch_for(self.fitted.n + self.fitted.model.data.design.size**2)
        # Ctrl-C waits for a batch, and any fit may need the slow path that these always take.
        slow = self.start is None or self.fit.firth or self.fit._thetas is not None
        size = min(size, 8 if slow else 125)
        return run.fill(shape, count, size, lambda batch: self._refit(plan, batch, studentised))


def _acceleration(
    refit: _Refitter, scheme: Scheme, transform: Callable[[Floats], Floats], run: Run
) -> Floats:
    fitted, coef = refit.fitted, refit.fit.coef[:, None]
    layout = scheme._independent(fitted.layout)
    if layout.n_units <= _MOST_JACKKNIFED:
        values = transform(refit(Omissions(layout, 1), layout.n_units, run))
        return intervals.jackknife_moments([LeaveOneOut(values, layout.bounds)])[1]
    # Steps of a small part of a standard error give the statistic's own rows of `to_coef`.
    steps = 1e-3 * np.sqrt(refit.fit.dispersion) * fitted.to_coef
    slopes = np.nan_to_num(transform(coef + steps) - transform(coef - steps))
    result = np.empty((*slopes.shape[:-1], 1))
    for index in np.ndindex(slopes.shape[:-1]):
        pulls = layout.totals(fitted.expand(slopes[index][None])[0] * fitted.residuals)
        result[index] = intervals.jackknife_moments([LeaveOneOut(-pulls, layout.bounds)])[1]
    return result


def bootstrap_fit(
    fitted: Fitted,
    statistic: Function | None,
    scheme: Scheme,
    method: str,
    n_resamples: float,
    keys: Key,
    run: Run,
) -> Replicates:
    """The replicates of a fit's coefficients, or of a function of them."""
    if isinstance(scheme, Parametric):
        raise ValueError("a fit has no parametric scheme; use 'pairs', 'residual' or 'wild'")
    studentised = method == "studentized"
    if studentised and statistic is not None:
        raise ValueError("a studentised interval of a fit is for its coefficients, not a statistic")

    def transform(coefs: Floats) -> Floats:
        return coefs if statistic is None else statistic([coefs.T.copy()])

    coef, layouts = fitted.fit.coef[:, None].copy(), [fitted.layout]
    estimate = transform(coef)
    error = errors = acceleration = estimate[..., :0]
    with threads.serial_blas:
        if isinstance(scheme, Residual | Wild):
            drawn = perturbation(scheme, fitted, keys[0], studentised)
            compute = drawn.changes_and_errors if studentised else drawn.changes
            shape = (2,) * studentised + (len(coef),)
            values = run.fill(shape, math.floor(n_resamples), run.batch_for(drawn.work), compute)
            if studentised:
                (values, errors), error = values, drawn.standard_errors(fitted.residuals[None])
            values = values + coef
        else:
            refit = _Refitter(fitted)
            (plan,), count = schemes.plans_of(scheme, layouts, keys, n_resamples)
            values = refit(plan, count, run, studentised)
            if studentised:
                (values, errors), error = values, fitted.fit.se[:, None]
            values[np.isnan(coef[:, 0])] = np.nan
            if method == "bca":
                acceleration = _acceleration(refit, scheme, transform, run)
    values = transform(values) if values.size else estimate[..., :0]
    rescaling = np.full_like(estimate, scheme._rescaling(layouts))
    tolerance = np.nan_to_num(1e-13 * np.abs(estimate), posinf=0)
    return Replicates(values, estimate, estimate, rescaling, tolerance, acceleration, error, errors)
