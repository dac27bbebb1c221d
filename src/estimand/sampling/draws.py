"""The result of accept-reject sampling."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Array


def shape_of(size: Any) -> tuple[int, ...]:
    return tuple(checks.count("size", n, 0) for n in (size if np.ndim(size) else [size]))


@dataclass(frozen=True, repr=False, eq=False)
class AcceptRejectResult:
    """Independent draws, made by `accept_reject`.

    Attributes
    ----------
    draws : ndarray
        Of the shape `size`, followed by that of one proposal.
    acceptance_rate : float
        The number of draws over `n_proposals`.
    n_proposals : int
        How many proposals it took.
    log_bound : float or None
        The bound that was given or found for a proposal.

    Examples
    --------
    >>> es.accept_reject(lambda x: -x * x, (2, 3), log_concave=True, rng=1).draws.shape
    (2, 3)
    """

    draws: Array
    acceptance_rate: float
    n_proposals: int
    log_bound: float | None

    def __repr__(self) -> str:
        return (
            f"AcceptRejectResult(shape={self.draws.shape}, "
            f"acceptance_rate={self.acceptance_rate:.4g})"
        )
