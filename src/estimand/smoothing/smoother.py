"""The smoother of one x, in units where x spans 1 and the responses and weights are about 1."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from estimand._core import sorting, threads
from estimand._core.typing import Floats, Indices
from estimand.smoothing import samples
from estimand.smoothing._state_space import LANES, Output, Sweep
from estimand.smoothing.selection import Scores, restricted_scores, validation_scores

# In these units a smaller lam interpolates to the last digit, and its cube does not underflow.
SMALLEST_LAM = 1e-90
_KNOTS_PER_TASK = 20_000
_WIDTHS = {Output.FITTED: 1, Output.FORCES: 2, Output.VARIANCES: 1}


@dataclass(frozen=True, eq=False)
class Smoother:
    """x is sorted, and ``places[i]`` is the input row of its i-th value. y has a row for each
    response, which the kernel centres and scales as it reads."""

    order: int
    x: Floats
    y: Floats
    weights: Floats | None
    places: Indices | None
    x_unit: float
    weight_unit: float
    centres: Floats
    units: Floats
    workers: int | None

    @cached_property
    def weighted_x(self) -> Floats:
        return self.x if self.weights is None else self.x[self.weights > 0]

    @property
    def n(self) -> int:
        return len(self.weighted_x)

    @cached_property
    def largest_edf(self) -> int:
        return 1 + int(np.count_nonzero(self.weighted_x[1:] != self.weighted_x[:-1]))

    @property
    def log_range(self) -> tuple[float, float]:
        return float(np.log(SMALLEST_LAM)), float(np.log(1e3 * self.n))

    @property
    def log_lam_unit(self) -> float:
        return float(np.log(self.weight_unit) + (2 * self.order - 1) * np.log(self.x_unit))

    def sweep(self, rows: Indices, lams: Floats, output: Output, out: Floats | None = None) -> Any:
        """The kernel's totals for each pair of a row and a lam."""
        n, n_groups = len(self.x), -(-len(rows) // LANES)
        totals = np.zeros((2, 4, n_groups * LANES))
        sweep = Sweep(
            *(self.order, self.x, 1 / self.x_unit, self.y, self.centres, self.units, self.weights),
            *(rows, 1 / np.maximum(lams, SMALLEST_LAM), output, totals, out),
            self.places if output in _WIDTHS else None,
        )
        shape, stages = sweep.workspace_shape(), 1 if output == Output.LIKELIHOOD else 4
        if stages > 1 and n >= _KNOTS_PER_TASK * (1 if n_groups == 1 else 50):
            states = np.empty(shape)

            def run_stage(place: tuple[int, int]) -> None:
                sweep.run(place[0], place[0] + 1, place[1], 1, states)

            for group in range(n_groups):
                for stage in (0, 2):
                    threads.run(run_stage, [(group, stage), (group, stage + 1)], self.workers)
        else:
            threads.run(
                lambda groups: sweep.run(groups.start, groups.stop, 0, stages, np.empty(shape)),
                threads.split(n_groups, 4000 // n if n_groups < 100 else _KNOTS_PER_TASK // n),
                self.workers,
            )
        return (totals[0] + totals[1])[:, : len(rows)]

    def solve(self, lams: Floats, output: Output) -> tuple[Floats, Floats]:
        """The output and the totals of every response, each with its own lam."""
        out = np.empty((*self.y.shape, _WIDTHS.get(output, 4 * self.order)))
        return out, self.sweep(np.arange(len(lams)), lams, output, out)

    def edf(self, log_lam: float) -> float:
        return float(self.sweep(np.zeros(1, np.intp), np.exp([log_lam]), Output.TOTALS)[1, 0])

    def scores(
        self, criterion: str, rows: Indices, logs: Floats, dispersion: float | None = None
    ) -> Scores:
        outputs = {"gcv": Output.TOTALS, "loo": Output.LEAVE_ONE_OUT, "reml": Output.LIKELIHOOD}
        totals = self.sweep(rows.repeat(logs.shape[1]), np.exp(logs.ravel()), outputs[criterion])
        totals = totals.reshape(4, *logs.shape)
        if criterion != "reml":
            squares, edf, residual_df, held_out = totals
            return validation_scores(
                squares, edf, residual_df, held_out if criterion == "loo" else None
            )
        squares = totals[0] + self._first_scatter[rows, None]
        return restricted_scores(squares, totals[1], logs, self.n, self.order, dispersion)

    @cached_property
    def _first_scatter(self) -> Floats:
        """The sum of squares within the first order - 1 distinct x, which the filter skips."""
        scatter, start = np.zeros(len(self.y)), 0
        for _ in range(self.order - 1):
            value = self.weighted_x[start]
            start = int(np.searchsorted(self.weighted_x, value, side="right"))
            tied = slice(np.searchsorted(self.x, value), np.searchsorted(self.x, value, "right"))
            y = (self.y[:, tied] - self.centres[:, None]) / self.units[:, None]
            weights = np.ones(y.shape[1]) if self.weights is None else self.weights[tied]
            means = (y * weights).sum(axis=1, keepdims=True) / weights.sum()
            scatter += ((y - means) ** 2 * weights).sum(axis=1)
        return scatter

    def _joined(self, t: Floats, added_weights: Floats | float) -> "Smoother":
        """With responses of zero, and more knots after the data in input order."""
        x, places = sorting.sort_with_order(np.append(self.x, t), self.workers)
        weights = np.empty(len(x))
        weights[: len(self.x)] = 1 if self.weights is None else self.weights
        weights[len(self.x) :] = added_weights
        return replace(self, x=x, y=np.zeros((1, len(x))), weights=weights[places], places=places)

    def variances(self, lams: Floats, t: Floats) -> Floats:
        """For unit dispersion, at finite points that join the knots with no weight."""
        distinct, inverse = np.unique(lams, return_inverse=True)
        joined = self._joined(t, 0)
        out = np.empty((len(distinct), len(joined.x), 1))
        joined.sweep(np.zeros(len(distinct), np.intp), distinct, Output.VARIANCES, out)
        return np.asarray(out[inverse, len(self.x) :, 0])

    def covariance(self, lam: float, t: Floats) -> Floats:
        """The matrix C whose diagonal is `variances`.

        Unit responses at t with small weights W are smoothed to M = C W (I + C W)^-1 there.
        """
        weights = 1 / (len(t) * self.variances(np.array([lam]), t)[0])
        joined, root = self._joined(t, weights), np.sqrt(weights)
        smoothed = np.empty((len(t), len(t)))
        for group in threads.split(len(t), LANES):
            y = 1.0 * (len(self.x) + np.arange(len(t))[group, None] == joined.places)
            impulses = replace(joined, y=y, centres=np.zeros(len(y)), units=np.ones(len(y)))
            fitted = impulses.solve(np.full(len(y), lam), Output.FITTED)[0]
            smoothed[group] = fitted[:, len(self.x) :, 0] * root / root[group, None]
        scaled = np.linalg.solve(np.eye(len(t)) - smoothed, smoothed)
        return np.asarray((scaled + scaled.T) / 2 / root / root[:, None])

    def in_input_order(self, values: Floats) -> Floats:
        if self.places is None:
            return values
        out = np.empty_like(values)
        out[..., self.places] = values
        return out


def in_order(values: Floats, places: Indices | None, workers: int | None) -> Floats:
    """A copy, with the last axis in the given order."""
    out = np.empty(values.shape)

    def copy(chunk: slice) -> None:
        if places is None:
            out[..., chunk] = values[..., chunk]
        else:
            values.take(places[chunk], axis=-1, out=out[..., chunk], mode="clip")

    threads.run(copy, sorting.chunks_of(values.shape[-1]), workers)
    return out


def make_smoother(sample: samples.Sample, order: int, workers: int | None) -> Smoother:
    x, y, weights, weighted_x = sample.x, sample.y, sample.weights, sample.weighted_x
    samples.require_distinct(weighted_x, order, f"a smoothing spline of order {order}")
    places, weight_unit = None, 1.0
    if (x[1:16] >= x[:-1][:15]).all() and (x[1:] >= x[:-1]).all():
        x = in_order(x, None, workers)
    else:
        x, places = sorting.sort_with_order(x, workers)
    y, weighted_x = in_order(y, places, workers), x
    if weights is not None:
        weight_unit = samples.mean_weight(weights)
        weights = in_order(weights, places, workers) / weight_unit
        y[:, weights == 0], weighted_x = y[:, [np.argmax(weights)]], x[weights > 0]
    x_unit = samples.span(weighted_x[0], weighted_x[-1])
    centres, units = samples.centres_and_units(y)
    return Smoother(order, x, y, weights, places, x_unit, weight_unit, centres, units, workers)
