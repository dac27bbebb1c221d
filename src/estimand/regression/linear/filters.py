"""Families of weights on a spectrum."""

from abc import ABC, abstractmethod

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats


class Filter(ABC):
    """A family of weights in [0, 1] on the eigenvalues of a `Spectrum`, with one parameter.

    A subclass gives `weights`, and `default_grid` if it is to be used without parameters.

    Parameters
    ----------
    parameters : float or array_like, optional
        One value, or a grid to choose from; by default a grid that suits the spectrum.

    Examples
    --------
    >>> class Landweber(es.regression.Filter):
    ...     def weights(self, parameter, eigenvalues):
    ...         return 1 - (1 - eigenvalues / 2) ** parameter
    >>> es.regression.sequence_model([4, 8]).fit(Landweber(2)).coef
    array([3., 6.])
    """

    parameter_name = "parameter"

    def __init__(self, parameters: Data = None) -> None:
        self.parameters: Floats | None = None
        if parameters is not None:
            name, values = self.parameter_name, checks.floats(self.parameter_name, parameters)
            if values.ndim > 1 or not values.size:
                raise ValueError(f"{name} must be a number or a grid, not of shape {values.shape}")
            valid = (values >= 0) & (values < np.inf)
            checks.require(valid, name, values, "it must be finite and at least 0")
            self.parameters = values.copy()

    @property
    def is_fixed(self) -> bool:
        """Whether there is a single parameter, and so nothing to choose."""
        return self.parameters is not None and not self.parameters.ndim

    @abstractmethod
    def weights(self, parameter: Floats, eigenvalues: Floats) -> Floats:
        """A row of weights for each parameter; these come as a column."""

    def complements(self, parameter: Floats, eigenvalues: Floats) -> Floats:
        """One less the `weights`."""
        return 1 - self.weights(parameter, eigenvalues)

    def default_grid(self, eigenvalues: Floats, fine: bool) -> Floats:
        """Parameters that span the family; more of them if `fine`."""
        raise ValueError(f"{type(self).__name__} needs its {self.parameter_name}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.parameters is None else self.parameters})"


class Tikhonov(Filter):
    """Ridge regression: the weights are ``eigenvalue / (eigenvalue + lam)``.

    Parameters
    ----------
    lam : float or array_like, optional
        By default ten values to a decade, from well below the eigenvalues to well above them.

    Examples
    --------
    >>> es.regression.sequence_model([4, 8]).fit(es.regression.Tikhonov(3)).coef
    array([1., 2.])
    """

    parameter_name = "lam"

    def __init__(self, lam: Data = None) -> None:
        super().__init__(lam)

    def weights(self, parameter: Floats, eigenvalues: Floats) -> Floats:
        return eigenvalues / (eigenvalues + parameter)

    def complements(self, parameter: Floats, eigenvalues: Floats) -> Floats:
        return parameter / (eigenvalues + parameter)

    def default_grid(self, eigenvalues: Floats, fine: bool) -> Floats:
        if not len(eigenvalues):
            return np.ones(1)
        low, high = np.log10(eigenvalues.min()), np.log10(eigenvalues.max())
        # Far below the eigenvalues only noise-free data care, and a few values serve them.
        tail = low - np.array([12, 9, 7, 6, 5, 4])
        return 10 ** np.append(tail, np.arange(low - 3, high + 4.01, 0.02 if fine else 0.1))


class Taper(Filter):
    """The weight of the j-th direction is ``(1 - j / size) ** power``, and 0 beyond `size`.

    Parameters
    ----------
    size : float or array_like, optional
    power : float

    Examples
    --------
    >>> es.regression.sequence_model([4, 4, 4]).fit(es.regression.Taper(4)).coef
    array([3., 2., 1.])
    """

    parameter_name = "size"

    def __init__(self, size: Data = None, power: float = 1) -> None:
        super().__init__(size)
        self.power = checks.number("power", power)
        if not 0 <= self.power < np.inf:
            raise ValueError(f"power must be finite and at least 0, not {power}")

    def weights(self, parameter: Floats, eigenvalues: Floats) -> Floats:
        places = np.arange(1, len(eigenvalues) + 1)
        if not self.power:
            return (places <= parameter).astype(float)
        return np.asarray((1 - places / np.maximum(parameter, places)) ** self.power)

    def default_grid(self, eigenvalues: Floats, fine: bool) -> Floats:
        rank = len(eigenvalues)
        sizes = np.arange(rank + 1.0)
        if rank > 2000:
            sizes = np.unique(np.append(0, np.geomspace(1, rank, 2000).round()))
        # A taper goes on changing after its size has passed the rank.
        beyond = np.ceil((rank + 1) * 1.1 ** np.arange(100 if self.power else 0))
        return np.append(sizes, np.unique(beyond))


class Cutoff(Taper):
    """Projection, or spectral cut-off: the first `size` directions are kept, and the rest dropped.

    Parameters
    ----------
    size : int or array_like, optional
        By default every size, or past 2,000 directions a fine geometric grid.

    Examples
    --------
    >>> es.regression.sequence_model([3, 2, 1]).fit(es.regression.Cutoff(2)).coef
    array([3., 2., 0.])
    """

    def __init__(self, size: Data = None) -> None:
        super().__init__(size, 0)
        if (sizes := self.parameters) is not None:
            checks.require(sizes == np.floor(sizes), "size", sizes, "it must be a whole number")


class Given(Filter):
    """Weights that the user lists; the parameter is the number of their row."""

    parameter_name = "row"

    def __init__(self, weights: Data) -> None:
        values = checks.floats("filter", weights)
        if values.ndim not in (1, 2):
            raise ValueError(
                "filter must be a Tikhonov, Cutoff or Taper, or a weight for each eigenvalue, "
                f"not of shape {values.shape}"
            )
        checks.require((values >= 0) & (values <= 1), "filter", values, "weights lie in [0, 1]")
        super().__init__(np.arange(len(values)) if values.ndim == 2 else 0)
        self._rows = np.array(values, ndmin=2)

    def weights(self, parameter: Floats, eigenvalues: Floats) -> Floats:
        if (size := self._rows.shape[1]) != len(eigenvalues):
            raise ValueError(f"filter has {size} weights for {len(eigenvalues)} eigenvalues")
        return self._rows[parameter[:, 0].astype(np.intp)]


def as_filter(filter: Filter | Data) -> Filter:
    if filter is None:
        return Tikhonov(0)
    if isinstance(filter, str):
        raise TypeError(f"filter must be an object such as Tikhonov() or Cutoff(), not {filter!r}")
    if isinstance(filter, type) and issubclass(filter, Filter):
        return filter()
    return filter if isinstance(filter, Filter) else Given(filter)
