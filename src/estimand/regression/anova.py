"""The analysis of deviance by term."""

import functools

import numpy as np

from estimand._core.results import Table
from estimand.regression.encoding import INTERCEPT
from estimand.regression.hypotheses import LinearTest
from estimand.regression.restriction import Restrictor


def table(
    restrictor: Restrictor,
    kind: str,
    dispersion: float,
    df_resid: float,
    residual: tuple[float, float],
) -> Table:
    encoding = restrictor.model.data.encoding
    sizes = [len(names) for names in encoding.terms.values()]
    owners = np.repeat(list(encoding.terms), sizes)
    terms = [term for term in encoding.terms if not (encoding.intercept and term == INTERCEPT)]

    @functools.cache
    def without(dropped: frozenset[str]) -> tuple[float, int]:
        return restrictor.submodel(encoding.reported[~np.isin(owners, list(dropped))])

    rises, dfs = np.empty(len(terms)), np.empty(len(terms), dtype=int)
    for i, term in enumerate(terms):
        later = frozenset(terms[i + 1 :] if kind == "sequential" else encoding.containing(term))
        (larger, larger_rank), (smaller, smaller_rank) = without(later), without(later | {term})
        dfs[i] = larger_rank - smaller_rank
        rises[i] = max(smaller - larger, 0) if dfs[i] else 0
    tests = LinearTest.from_chi_square(rises / dispersion, dfs, df_resid)
    columns = {
        "df": [*dfs.tolist(), residual[0]],
        "deviance": np.append(rises, residual[1]),
        "chi2" if np.isinf(df_resid) else "F": np.append(tests.statistic, np.nan),
        "p": np.append(tests.pvalue, np.nan),
    }
    return Table(f"Analysis of deviance, {kind}", [*terms, "residual"], columns)
