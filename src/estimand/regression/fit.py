"""The result of fitting a generalized linear model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from estimand._core import checks, threads
from estimand._core.errors import warn
from estimand._core.results import Interval, Table
from estimand._core.typing import Array, Data, Floats, Values
from estimand.families import Family, NegativeBinomial
from estimand.regression import anova, sandwich
from estimand.regression.base_fit import RegressionFit
from estimand.regression.boundary import walls_of
from estimand.regression.hypotheses import LinearTest
from estimand.regression.irls import Model
from estimand.regression.restriction import Restrictor
from estimand.regression.row_state import RESIDUALS, RowState


@dataclass(frozen=True, repr=False, eq=False)
class GLMFit(RegressionFit):
    """A fitted generalized linear model, or a batch of them; made by `glm`.

    See `RegressionFit` for batches, pickling, and what all fits have.

    Attributes
    ----------
    family : Family
    firth : bool
        Whether the fit has Firth's correction.

    Examples
    --------
    >>> round(es.glm(range(6), [1, 3, 2, 5, 4, 6], family="poisson").deviance, 3)
    1.431
    """

    family: Family
    firth: bool = False
    _penalty: Floats | None = field(default=None, metadata={"by_fit": False})
    # An estimated negative binomial theta and its standard error.
    _thetas: Floats | None = None

    def _pick(self, fit: int) -> Self:
        single = super()._pick(fit)
        if self._thetas is None or np.isnan(self._thetas[fit, 0]):
            return single
        return replace(single, family=NegativeBinomial(self._thetas[fit, 0]))

    @property
    def _free_dispersion(self) -> bool:
        return self.family.estimates_dispersion

    @cached_property
    def _edfs(self) -> Array:
        if self._penalty is None:
            return self._ranks
        return np.asarray(self._ranks - self._estimates.traces(self._penalty))

    @cached_property
    def _dispersions(self) -> Floats:
        if not self._free_dispersion:
            return np.ones(len(self._totals))
        df = self._residual_dfs
        return np.asarray(self._totals["pearson"] / np.where(df > 0, df, np.nan))

    @property
    def edf(self) -> Values:
        """The effective number of coefficients: `rank`, or less under a penalty."""
        return self._shaped(self._edfs)

    @property
    def n_iterations(self) -> Values:
        """The number of steps taken on the full data."""
        return self._shaped(self._totals["iterations"].astype(np.int64))

    @property
    def deviance(self) -> Values:
        """The weighted sum of unit deviances, without any penalty."""
        return self._shaped(self._totals["deviance"])

    @property
    def null_deviance(self) -> Values:
        """The deviance of the intercept, if there is one, and the offset alone."""
        return self._shaped(self._totals["null_deviance"])

    @property
    def dispersion(self) -> Values:
        """Pearson's statistic over `df_resid`, or 1 where the family fixes it."""
        return self._shaped(self._dispersions)

    @property
    def theta(self) -> Values:
        """The negative binomial family's theta, given or estimated."""
        if self._thetas is not None:
            return self._shaped(self._thetas[:, 0])
        if not isinstance(self.family, NegativeBinomial):
            raise AttributeError(f"the {self.family.name} family has no theta")
        return self.family.theta

    @property
    def theta_se(self) -> Values:
        """The standard error of an estimated `theta`."""
        if self._thetas is None:
            raise AttributeError("theta was not estimated")
        return self._shaped(self._thetas[:, 1])

    @property
    def loglik(self) -> Values:
        """The log-likelihood, constants included; NaN for a family that has none."""
        totals = (self._totals[name] for name in ("deviance", "saturated", "count", "weight"))
        return self._shaped(self.family.loglik(*totals))

    @property
    def _n_parameters(self) -> Values:
        return self.edf + self._free_dispersion + (self._thetas is not None)

    @property
    def aic(self) -> Values:
        """Akaike's criterion. An estimated dispersion or theta counts as a parameter."""
        return 2 * self._n_parameters - 2 * self.loglik

    @property
    def bic(self) -> Values:
        """Schwarz's criterion."""
        return np.log(self.n_obs) * self._n_parameters - 2 * self.loglik

    @property
    def _wald_df(self) -> Values:
        if self._free_dispersion:
            return self.df_resid
        return self._shaped(np.full(len(self._totals), np.inf))

    def _testable(self) -> Values:
        if not self._free_dispersion:
            return True
        exact = self._totals["pearson"] <= 1e-30 * self._totals["magnitude"]
        if exact.any():
            warn("the model fits exactly, and no test is possible without residual variance")
        return self._shaped(~exact)

    def _to_means(self, eta: Floats, ends: Interval) -> Interval:
        for wall in walls_of(self.family, self.link):
            clip = np.maximum if wall.inward > 0 else np.minimum
            outside = wall.inward * (eta - wall.eta) < 0
            ends = Interval(*(np.where(outside, np.nan, clip(end, wall.eta)) for end in ends))
        return super()._to_means(eta, ends)

    def _state(self) -> RowState:
        """A single fit's rows, once its data are seen to be unchanged."""
        model = Model(self._held_data(), self.family, self.link, self._penalty)
        return RowState(model, self._estimates[0], np.asarray(self._fitted)[0], self._totals[0])

    def _checked_model(self) -> Model:
        return self._state().model

    def _linearise(self) -> sandwich.Linearisation:
        return self._state().linearisation()

    def residuals(self, kind: str = "deviance") -> Floats:
        """The residual of one observation in each row.

        Parameters
        ----------
        kind : {"deviance", "pearson", "response", "working", "standardized"}
            The last is Pearson's over ``sqrt(dispersion * (1 - leverage))``.
        """
        kind = checks.option("kind", kind, RESIDUALS)
        shape = (self._held_data().design.n_rows,)
        return self._each(lambda fit: fit._state().residuals(kind, fit.dispersion), shape)

    def leverage(self) -> Floats:
        """The diagonal of the hat matrix, for one observation in each row."""
        shape = (self._held_data().design.n_rows,)
        return self._each(lambda fit: fit._state().leverage, shape)

    def cooks_distance(self) -> Floats:
        """How far leaving out one observation of each row moves the fit, to first order."""

        def single(fit: GLMFit) -> Floats:
            state = fit._state()
            odds = state.leverage / state.slack
            return np.asarray(state.residuals("standardized", fit.dispersion) ** 2 * odds / fit.edf)

        return self._each(single, (self._held_data().design.n_rows,))

    def _restrictor(self) -> Restrictor:
        return Restrictor(self._state(), self.firth)

    def _profile_interval(self, confidence_level: float) -> Interval:
        def single(fit: GLMFit) -> Floats:
            return fit._restrictor().profile(fit.coef, fit.se, fit.dispersion, confidence_level)

        with threads.serial_blas:
            return Interval(*np.moveaxis(self._each(single, (2, len(self.names))), -2, 0))

    def _restricted_test(self, hypothesis: Data, value: Data, by_score: bool) -> LinearTest:
        matrix, values = self._restrictions(hypothesis, value)
        raw = self._on_raw_columns(matrix)
        with threads.serial_blas:
            results = self._each(lambda fit: fit._restrictor().test(raw, values, by_score), (2,))
        statistic, df = results[..., 0], results[..., 1]
        statistic = np.where(self._testable(), statistic, np.nan) / self.dispersion
        return LinearTest.from_chi_square(
            statistic, np.nan_to_num(df).astype(int)[()], self._wald_df
        )

    def likelihood_ratio_test(self, hypothesis: Data, value: Data = 0) -> LinearTest:
        """The rise in deviance under ``hypothesis @ coef == value``; see `wald_test`.

        Unlike Wald's test it remains valid under separation. Any penalty is part of the deviance.
        """
        return self._restricted_test(hypothesis, value, by_score=False)

    def score_test(self, hypothesis: Data, value: Data = 0) -> LinearTest:
        """Rao's test of ``hypothesis @ coef == value``, at the restricted fit; see `wald_test`."""
        return self._restricted_test(hypothesis, value, by_score=True)

    def anova(self, kind: str = "sequential") -> Table:
        """The analysis of deviance by term, with chi-square or F tests.

        Parameters
        ----------
        kind : {"sequential", "marginal"}
            Each term after the earlier ones (type I), or after all that do not contain it (II).
        """
        kind = checks.option("kind", kind, ("sequential", "marginal"))
        if self.batch_shape:
            raise ValueError("an analysis of deviance is of one fit; index the batch first")
        dispersion = self.dispersion if self._testable() else np.nan
        residual = (self.df_resid, self.deviance)
        return anova.table(self._restrictor(), kind, dispersion, self._wald_df, residual)

    def _title(self) -> str:
        extras = ", penalised" * (self._penalty is not None) + ", Firth's correction" * self.firth
        return f"{self.family.name} family, {self.link.name} link{extras}"

    def _figures(self) -> list[str]:
        likelihood = f"log-likelihood {self.loglik:.7g}, AIC {self.aic:.7g}, "
        return [
            f"deviance {self.deviance:.6g} on {round(self.df_resid, 2)} degrees of freedom, "
            f"null deviance {self.null_deviance:.6g}",
            f"dispersion {self.dispersion:.6g}, {likelihood * self.family.has_likelihood}"
            f"{self.n_obs} observations",
        ]
