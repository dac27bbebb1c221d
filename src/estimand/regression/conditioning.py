"""A well-conditioned basis for a design's columns, and the columns that are aliased.

Normal equations square the condition number. So a column that is nearly a combination of earlier
ones is replaced by its residual, formed in twice the working precision. The new basis spans the
same space to the last digit, and Cholesky's method is as accurate on it as QR would be.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from estimand._core.typing import Flags, Floats, Indices
from estimand.regression.design import Design

# A residual this small, relative to the terms that cancel in it, is rounding error in the data.
_ALIASED, _ALIASED_IN_SINGLE = 1e-14, 1e-7
_ROUNDS = 30


@dataclass(frozen=True, eq=False)
class Basis:
    """Working columns: the dense ones less `centre`, then `derived` ones, then the indexed ones."""

    n_dense: int
    centre: Floats
    # Combinations of the raw columns, one to a column.
    derived: Floats
    active: Flags

    @cached_property
    def to_raw(self) -> Floats:
        """The matrix that takes working coefficients to raw ones."""
        centring = np.eye(len(self.centre))
        centring[0] -= self.centre
        if not self.derived.size:
            return centring
        return np.insert(centring, [self.n_dense], self.derived, axis=1)

    @property
    def free_directions(self) -> Floats:
        """A unit vector for each active column."""
        return np.eye(len(self.active))[:, self.active]

    def design(self, raw: Design) -> Design:
        if raw.n_dense != self.n_dense:  # the fit's own rows were whitened, and so all dense
            raw = Design(raw.n_rows, False, [raw.to_array()[None]], None, raw.workers)
        if not self.derived.size:
            return raw.with_columns(raw.blocks, self.centre)
        extra = [raw.product(column, exact=True)[None, :, None] for column in self.derived.T]
        centre = np.insert(self.centre, self.n_dense, np.zeros(len(extra)))
        return raw.with_columns([*raw.blocks, *extra], centre)

    def penalty(self, raw: Floats | None) -> Floats | None:
        if raw is None:
            return None
        used = self.to_raw * self.active
        return used.T @ raw @ used


@dataclass(frozen=True, eq=False)
class NullSpace:
    """Raw coefficient vectors that the rows do not see, one to a column of `vectors`."""

    columns: Indices  # the aliased column of each
    vectors: Floats
    tolerances: Floats  # of a row's product with each

    def __len__(self) -> int:
        return len(self.columns)

    def coordinates(self, raw: Design) -> Floats:
        """Each row's product with each vector, set to zero within rounding error."""
        products = np.empty((raw.n_rows, len(self.columns)))
        for j, vector in enumerate(self.vectors.T):
            products[:, j] = raw.product(vector)
        return np.where(np.abs(products) <= self.tolerances, 0, products)


def condition(
    raw: Design,
    weights: Floats,
    order: Indices,
    penalty: Floats | None,
    *,
    smallest_pivot: float = 1e-4,
) -> tuple[Basis, NullSpace]:
    """Span the columns `order` under these weights; of dependent columns the later is aliased."""
    with np.errstate(all="ignore"):
        return _Conditioner(raw, weights, order, penalty).run(smallest_pivot)


class _Conditioner:
    def __init__(self, raw: Design, weights: Floats, order: Indices, penalty: Floats | None):
        self.raw, self.weights, self.penalty = raw, weights, penalty
        self.order = list(order)
        self.centre = np.zeros(raw.size)
        if raw.intercept and 0 in self.order and weights.any():
            means = raw.transposed_product(weights / weights.sum())
            self.centre[1 : raw.n_dense] = means[1 : raw.n_dense]
        self.derived: dict[int, Floats] = {}
        self.null: dict[int, Floats] = {}
        self.spreads = self._spreads(weights)
        self.precisions = np.full(raw.size, _ALIASED)
        self.precisions[raw.single_precision] = _ALIASED_IN_SINGLE
        self.blur = self.precisions * np.hypot(self.spreads, self.centre * np.sqrt(weights.sum()))

    def _centred(self, column: int) -> Floats:
        vector = np.zeros(self.raw.size)
        vector[0], vector[column] = -self.centre[column], 1
        return vector

    def _spreads(self, weights: Floats) -> Floats:
        """Weighted norms of the centred columns, also where their squares leave the range."""
        squares = np.diag(self.raw.with_columns(self.raw.blocks, self.centre).gram(weights))
        spreads = np.sqrt(squares)
        for column in np.flatnonzero(~((squares > 1e-280) & (squares < 1e280))).tolist():
            values = self.raw.product(self._centred(column))
            spreads[column] = _norm(values * np.sqrt(weights))
        return spreads

    def _basis(self) -> tuple[Basis, Indices]:
        """The current basis, and the working column that stands for each of `order`."""
        n_dense, extra = self.raw.n_dense, list(self.derived)
        places = np.array(
            [
                n_dense + extra.index(j) if j in self.derived else j + len(extra) * (j >= n_dense)
                for j in self.order
            ],
            dtype=np.intp,
        )
        active = np.zeros(self.raw.size + len(extra), dtype=bool)
        active[places] = True
        derived = np.reshape(list(self.derived.values()), (len(extra), self.raw.size)).T
        return Basis(n_dense, self.centre, derived, active), places

    def _norm(self, vector: Floats, values: Floats) -> float:
        pull = 0.0
        if self.penalty is not None:
            pull = float(vector @ self.penalty @ vector)
            if pull < 1e-14 * (abs(vector) @ abs(self.penalty) @ abs(vector)):
                pull = 0
        return float(np.hypot(_norm(values * np.sqrt(self.weights)), np.sqrt(pull)))

    def _replace(self, column: int, vector: Floats) -> None:
        """Stand `vector`, brought to about unit size, in for a column, unless it is null."""
        norm = self._norm(vector, self.raw.product(vector))
        self.derived.pop(column, None)
        if norm <= np.abs(vector) @ self.blur:
            self.null[column] = vector / vector[column]
            self.order.remove(column)
        else:
            self.derived[column] = np.ldexp(vector, -np.frexp(norm)[1])

    def run(self, smallest_pivot: float) -> tuple[Basis, NullSpace]:
        for column in list(self.order):
            if not 1e-70 < self.spreads[column] < 1e70:
                self._replace(column, self._centred(column))
        for _ in range(_ROUNDS):
            basis, places = self._basis()
            if not self._improve(basis, places, smallest_pivot):
                break
        return self._basis()[0], self._null_space()

    def _improve(self, basis: Basis, places: Indices, smallest_pivot: float) -> bool:
        """Replace each column that is nearly dependent; return whether there was any."""
        design, to_raw = basis.design(self.raw), basis.to_raw[:, places]
        gram = design.gram(self.weights)[np.ix_(places, places)]
        if self.penalty is not None:
            gram += to_raw.T @ self.penalty @ to_raw
        noise = (self.blur @ np.abs(to_raw)) ** 2
        accepted, factor = _accept(gram, np.maximum(smallest_pivot * np.diag(gram), noise))
        order = list(self.order)
        for suspect in np.flatnonzero(~accepted):
            earlier = np.flatnonzero(accepted[:suspect])
            lower = (factor[: len(earlier), : len(earlier)], True)
            vector, cross = to_raw[:, suspect], gram[earlier, suspect]
            if len(earlier):
                vector = vector - to_raw[:, earlier] @ cho_solve(lower, cross)
                # A second projection removes the error that the Gram matrix put into the first.
                weighted = self.weights * self.raw.product(vector, exact=True)
                cross = design.transposed_product(weighted)[places[earlier]]
                if self.penalty is not None:
                    cross += to_raw[:, earlier].T @ self.penalty @ vector
                vector = vector - to_raw[:, earlier] @ cho_solve(lower, cross)
            self._replace(order[suspect], vector)
        return not accepted.all()

    def _null_space(self) -> NullSpace:
        columns = np.array(sorted(self.null), dtype=np.intp)
        vectors = np.reshape([self.null[j] for j in columns], (len(columns), self.raw.size)).T
        if not len(columns):
            return NullSpace(columns, vectors, np.empty(0))
        # Sizes come from all rows: a column may vanish on those that have weight.
        spreads = self._spreads(np.full(self.raw.n_rows, 1 / self.raw.n_rows))[:, None]
        centre = self.centre[:, None]
        vectors[0] += self.centre @ vectors
        terms = np.abs(vectors) * spreads
        total = terms.sum(axis=0)
        rounding = self.precisions @ (np.abs(centre * vectors) + 8 * terms)
        tolerances = 1e-10 * total + rounding
        negligible = terms <= tolerances
        negligible[columns, np.arange(len(columns))] = False
        vectors[negligible] = 0
        if self.centre.any():
            vectors[0] -= (centre * vectors).sum(axis=0)
            vectors[0, np.abs(vectors[0]) <= tolerances] = 0
        return NullSpace(columns, vectors, tolerances)


def _norm(values: Floats) -> float:
    largest = np.abs(values).max()
    return float(largest * np.linalg.norm(values / largest)) if largest > 0 else 0.0


def _accept(gram: Floats, thresholds: Floats) -> tuple[Flags, Floats]:
    """Cholesky's method in the given order, passing over columns whose pivot is too small.

    Return which columns were accepted, and the lower factor of their Gram matrix.
    """
    size = len(gram)
    accepted, factor = np.zeros(size, dtype=bool), np.zeros((size, size))
    rest, start = gram, 0
    while start < size:
        lower, failed_at = lapack.dpotrf(rest, lower=True)
        sound = np.diag(lower) ** 2 > thresholds[start:]
        if failed_at:
            sound[failed_at - 1 :] = False
        count = len(sound) if sound.all() else int(np.argmin(sound))
        stop = start + count
        below = np.zeros((len(rest) - count, 0))
        if count:
            head = lower[:count, :count]
            below = solve_triangular(head, rest[:count, count:], lower=True, check_finite=False).T
            factor[start:stop, start:stop], factor[stop:, start:stop] = head, below
        accepted[start:stop] = True
        rest, start = (rest[count:, count:] - below @ below.T)[1:, 1:], stop + 1
    return accepted, factor[np.ix_(accepted, accepted)]
