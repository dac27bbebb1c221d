"""Model formulas, through formulaic."""

import re
import sys
import warnings
from dataclasses import dataclass, replace
from types import FrameType, ModuleType
from typing import Any

import narwhals as nw
import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Flags
from estimand.regression.factors import factorize

try:
    import formulaic
    import pandas as pd
except ImportError as error:
    raise ImportError(
        'formulas need formulaic: pip install formulaic, or install the "formula" extra'
    ) from error


@dataclass(frozen=True, eq=False)
class Formula:
    """How to build the right-hand side of a formula from a data frame."""

    variables: list[str]
    intercept: bool
    # formulaic's ModelSpec, or None if every term is a plain column. Factors then stay codes.
    spec: Any
    # For each term of a spec, the names of its columns, and the factors that it multiplies.
    terms: dict[str, list[str]]
    factors: dict[str, frozenset[str]]
    # What the formula calls or reads outside the data.
    context: dict[str, Any]

    def __reduce__(self) -> Any:
        context = {
            name: value
            for name, value in self.context.items()
            if not isinstance(value, ModuleType) and "<" not in getattr(value, "__qualname__", "")
        }
        return type(self), tuple(vars(replace(self, context=context)).values())

    def columns(self, data: Data) -> Data:
        """X for new data, without the intercept."""
        if self.spec is None:
            return as_frame(data).to_native()
        frame = _to_pandas(as_frame(data), self.variables)
        _require_complete(frame)
        context = _caller_context(str(self.spec.formula), self.variables) | self.context
        with warnings.catch_warnings():
            # formulaic would encode an unseen level as if it were the reference.
            warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
            try:
                matrix = self.spec.get_model_matrix(frame, context=context)
            except formulaic.errors.DataMismatchWarning as mismatch:
                found = re.search(r"\{.*\}", str(mismatch))
                levels = found[0] if found else mismatch
                raise ValueError(f"X has levels that the fit never saw: {levels}") from None
        return matrix.__wrapped__[:, int(self.intercept) :]


def as_frame(data: Data) -> "nw.DataFrame[Any]":
    if isinstance(data, dict):
        data = pd.DataFrame(data)
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(f"a formula needs data= as a data frame or dict, not {type(data).__name__}")
    return frame


def _to_pandas(frame: "nw.DataFrame[Any]", names: list[str]) -> Any:
    """The same pandas frame whichever library held the data, with factors as categoricals."""
    columns = {}
    for name in names:
        if name not in frame.columns:
            raise ValueError(f"the data have no column {name!r}, which the formula uses")
        series = frame.get_column(name)
        if factor := factorize(series):
            columns[name] = pd.Categorical.from_codes(*factor).remove_unused_categories()
        elif series.dtype.is_temporal():
            columns[name] = series.to_numpy()
        else:
            values = checks.reals(f"column {name!r}", series.to_numpy())
            columns[name] = values.astype(
                np.int64 if values.dtype.kind in "biu" else float, copy=False
            )
    return pd.DataFrame(columns, index=range(len(frame)), copy=False)


def _require_complete(frame: Any) -> None:
    for name in frame:
        if frame[name].hasnans:
            checks.no_nan(f"data[{name!r}]", np.where(frame[name].isna(), np.nan, 0))


def _caller_context(text: str, columns: list[str]) -> dict[str, Any]:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("estimand."):
        frame = frame.f_back
    scope = {} if frame is None else frame.f_globals | dict(frame.f_locals)
    # An unrelated variable named C or scale must not hide the transform of that name.
    reserved = {name for name in formulaic.transforms.TRANSFORMS if not callable(scope.get(name))}
    names = set(re.findall(r"[^\W\d]\w*", text)) - {*columns, *reserved}
    return {name: scope[name] for name in names if name in scope}


def read(
    text: str, data: Data, vectors: dict[str, Data], intercept: bool, omit: bool
) -> tuple[Formula, Data, dict[str, Data], Flags | None]:
    """The formula, X, y with the other vectors (which may be named columns), and the rows kept."""
    source = as_frame(data)
    if "~" not in text:
        raise ValueError(f"a formula has the form 'y ~ x', not {text!r}")
    available = [name for name in source.columns if isinstance(name, str)]
    parsed = formulaic.Formula.from_spec(
        text + ("" if intercept else " - 1"),
        context={"__formulaic_variables_available__": available},
    )
    # formulaic cannot always tell which variables an expression reads, so look for their names.
    used, variables = (
        _mentioned(side, available) for side in ([*parsed.lhs, *parsed.rhs], parsed.rhs)
    )
    frame = _to_pandas(source, used)
    vectors = {
        name: _to_pandas(source, [values])[values].to_numpy() if isinstance(values, str) else values
        for name, values in vectors.items()
    }
    frame, vectors, kept = _drop_missing(frame, vectors) if omit else (frame, vectors, None)
    _require_complete(frame)

    context = _caller_context(text, available)
    options = {"context": context, "na_action": "ignore"}
    y = parsed.lhs.get_model_matrix(frame, output="numpy", **options).__wrapped__
    if y.shape[1] != 1 or (
        len(parsed.lhs) == 1
        and isinstance(frame.dtypes.get(str(parsed.lhs[0])), pd.CategoricalDtype)
    ):
        raise ValueError(f"the response {parsed.lhs} must be one numeric column")
    vectors["y"] = y[:, 0]
    terms = [term for term in parsed.rhs if str(term) != "1"]
    intercept = len(terms) < len(parsed.rhs)
    if all(len(term.factors) == 1 and term.factors[0].expr in available for term in terms):
        variables = [term.factors[0].expr for term in terms]
        return Formula(variables, intercept, None, {}, {}, {}), frame[variables], vectors, kept

    categorical = "C(" in text or any(isinstance(t, pd.CategoricalDtype) for t in frame.dtypes)
    matrix = parsed.rhs.get_model_matrix(
        frame, output="sparse" if categorical else "numpy", **options
    )
    spec = matrix.model_spec
    names = [name.replace("[T.", "[") for name in spec.column_names]
    columns = {str(term): [names[j] for j in spec.term_indices[term]] for term in terms}
    factors = {str(term): frozenset(map(str, term.factors)) for term in terms}
    formula = Formula(variables, intercept, spec, columns, factors, context)
    return formula, matrix.__wrapped__[:, int(intercept) :], vectors, kept


def _mentioned(terms: Any, names: list[str]) -> list[str]:
    text = "\n".join(factor.expr for term in terms for factor in term.factors)
    return [name for name in names if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", text)]


def _drop_missing(frame: Any, vectors: dict[str, Data]) -> tuple[Any, dict[str, Data], Flags]:
    """Before any transform, so that centring and splines learn from the rows that are fitted."""
    kept = frame.notna().all(axis=1).to_numpy(copy=True)
    arrays = {
        name: checks.vector(name, checks.floats(name, values))
        for name, values in vectors.items()
        if np.ndim(values)
    }
    complete = checks.kept_rows({"data": kept, **arrays}, [], "omit")
    kept &= True if complete is None else complete
    frame = frame[kept].reset_index(drop=True)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    return frame, vectors | {name: values[kept] for name, values in arrays.items()}, kept
