"""The law from which a sample is drawn, read in whichever tail keeps the digits."""

from typing import Any

import numpy as np

from estimand._core.typing import Floats


class Parent:
    """A frozen SciPy distribution of either generation, or what `families` takes as a law."""

    def __init__(self, given: Any) -> None:
        # Imported here, since a plain quantile must not pay for SciPy.
        from estimand.families.laws import as_law

        self.given, self.law = given, as_law(given, "parent")
        self.native = given is self.law or not hasattr(given, "cdf")

    def _method(self, old: str, new: str) -> Any:
        return getattr(self.given, old if hasattr(self.given, old) else new)

    def tails(self, x: Floats) -> tuple[Floats, Floats]:
        """P(X <= x) and P(X > x)."""
        if self.native:
            below = self.law.cdf(x)
            return below, 1 - below
        return self.tail(x, False), self.tail(x, True)

    def tail(self, x: Floats, upper: bool) -> Floats:
        if self.native:
            return self.tails(x)[upper]
        with np.errstate(all="ignore"):
            return np.asarray(self._method("sf", "ccdf")(x) if upper else self.given.cdf(x))

    def log_density(self, x: Floats) -> Floats:
        values = self.law.log_density(x.ravel()).reshape(x.shape)
        return np.where(np.isfinite(x), values, -np.abs(x))

    def quantile(self, below: Floats, above: Floats) -> Floats:
        """The point with these two tails, which add up to 1."""
        if self.native:
            found = self.law.quantile(np.nan_to_num(below).ravel()).reshape(np.shape(below))
            return np.where(np.isnan(below), np.nan, found)
        out, low = np.empty(np.shape(below)), np.asarray(below <= 0.5)
        out[low] = self._method("ppf", "icdf")(np.asarray(below)[low])
        out[~low] = self._method("isf", "iccdf")(np.asarray(above)[~low])
        return out

    def require_density(self, purpose: str) -> None:
        if self.law.discrete:
            raise ValueError(f"{purpose} needs a continuous parent, but this one is discrete")


def mass_between(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> Floats:
    """From the `tails` at two points."""
    mass = np.where(first[0] < 0.5, second[0] - first[0], first[1] - second[1])
    return np.asarray(np.maximum(mass, 0))
