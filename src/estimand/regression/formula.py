"""Model formulas, through formulaic."""

import copy
import functools
import importlib
import re
import sys
import warnings
from dataclasses import dataclass, replace
from types import FrameType, ModuleType
from typing import Any

import narwhals as nw
import numpy as np

from estimand._core import checks, extras
from estimand._core.typing import Data, Flags, Floats
from estimand.regression.factors import factorize

formulaic, pd = (extras.require(module, "formula") for module in ("formulaic", "pandas"))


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
    # The levels of each variable that was a factor.
    levels: dict[str, list[Any]]
    # What the formula calls or reads outside the data, as it was at the fit.
    context: dict[str, Any]

    def __reduce__(self) -> Any:
        context = {
            name: _Import(value.__name__) if isinstance(value, ModuleType) else value
            for name, value in self.context.items()
            # Lambdas and local functions cannot be pickled.
            if "<" not in getattr(value, "__qualname__", "")
        }
        lost = dict.fromkeys(self.context.keys() - context.keys(), _lost_function)
        return type(self), tuple(vars(replace(self, context=context | lost)).values())

    def columns(self, data: Data) -> Data:
        """X for new data, without the intercept."""
        if self.spec is None:
            return as_frame(data).to_native()
        frame = _to_pandas(as_frame(data), self.variables, str(self.spec.formula))
        _require_complete(frame)
        for name in self.variables:
            if name in self.levels:
                unseen = ~frame[name].isin(self.levels[name]).to_numpy()
                values = frame[name].to_numpy()
                checks.require(~unseen, f"X[{name!r}]", values, "the fit never saw that level")
                frame[name] = pd.Categorical(values, self.levels[name])
            elif isinstance(frame[name].dtype, pd.CategoricalDtype):
                raise TypeError(f"column {name!r} is a factor, but was numeric in the fit")
        with warnings.catch_warnings():
            # formulaic would encode an unseen level as if it were the reference.
            warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
            try:
                matrix = self.spec.update(na_action="raise").get_model_matrix(
                    frame, context=self.context
                )
            except formulaic.errors.DataMismatchWarning as mismatch:
                found = re.search(r"\{.*\}", str(mismatch))
                levels = found[0] if found else mismatch
                raise ValueError(f"X has levels that the fit never saw: {levels}") from None
        return matrix.__wrapped__[:, int(self.intercept) :]


@dataclass(frozen=True)
class _Import:
    """Unpickles as the module of this name."""

    name: str

    def __reduce__(self) -> Any:
        return importlib.import_module, (self.name,)


def _lost_function(*arguments: object, **options: object) -> None:
    raise ValueError("the formula calls a lambda or local function, which pickling left behind")


def as_frame(data: Data) -> "nw.DataFrame[Any]":
    if isinstance(data, dict):
        data = pd.DataFrame(data)
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(f"a formula needs data= as a data frame or dict, not {type(data).__name__}")
    return frame


def _to_pandas(frame: "nw.DataFrame[Any]", names: list[str], text: str = "") -> Any:
    """The same pandas frame whichever library held the data, with factors as categoricals.

    Numbers become floats, since integer powers overflow and a sum of booleans is their `or`. They
    stay as they are only where the formula, `text`, uses them as labels or in logic.
    """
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
            uses = re.findall(rf"(C\(\s*)?(?<![\w.]){re.escape(name)}(?!\w)", text)
            label = values.dtype.kind in "iu" and uses and all(uses)
            logic = values.dtype.kind == "b" and re.search(r"[&|]|[-+*/(,]\s*~", text)
            columns[name] = values if label or logic else values.astype(float, copy=False)
    return pd.DataFrame(columns, index=range(len(frame)), copy=False)


def _require_complete(frame: Any) -> None:
    for name in frame:
        if pd.isna(frame[name].array).any():
            checks.no_nan(f"data[{name!r}]", np.where(frame[name].isna(), np.nan, 0))


def _caller_context(text: str, columns: list[str]) -> dict[str, Any]:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("estimand."):
        frame = frame.f_back
    scope = {} if frame is None else frame.f_globals | dict(frame.f_locals)
    # An unrelated variable named C or scale must not hide the transform of that name.
    reserved = {name for name in formulaic.transforms.TRANSFORMS if not callable(scope.get(name))}
    names = set(re.findall(r"[^\W\d]\w*", text)) - {*columns, *reserved}
    found = {name: scope[name] for name in names if name in scope}
    return {
        name: copy.deepcopy(value) if isinstance(value, list | dict | np.ndarray) else value
        for name, value in found.items()
    }


@functools.lru_cache(maxsize=64)
def _parse(text: str, intercept: bool, available: tuple[str, ...]) -> Any:
    """Parsing costs more than a small fit, and a simulation repeats one formula."""
    if "~" not in text:
        raise ValueError(f"a formula has the form 'y ~ x', not {text!r}")
    parsed = formulaic.Formula.from_spec(
        text + ("" if intercept else " - 1"),
        context={"__formulaic_variables_available__": list(available)},
    )
    if not all(isinstance(side, formulaic.SimpleFormula) for side in (parsed.lhs, parsed.rhs)):
        raise ValueError(f"a formula has one part on each side, without '|', unlike {text!r}")
    return parsed


def _response(lhs: Any, frame: Any, context: dict[str, Any]) -> Floats:
    if len(lhs) == 1 and str(lhs[0]) in frame:
        y = frame[str(lhs[0])].to_numpy()[:, None]
        numeric = not isinstance(frame[str(lhs[0])].dtype, pd.CategoricalDtype)
    else:
        options = {"output": "numpy", "context": context, "na_action": "ignore"}
        y, numeric = lhs.get_model_matrix(frame, **options).__wrapped__, True
    if y.shape[1] != 1 or not numeric:
        raise ValueError(f"the response {lhs} must be one numeric column")
    return np.asarray(y[:, 0])


def read(
    text: str, data: Data, vectors: dict[str, Data], intercept: bool, omit: bool
) -> tuple[Formula, Data, dict[str, Data], Flags | None]:
    """The formula, X, y with the other vectors (which may be named columns), and the rows kept."""
    source = as_frame(data)
    available = [name for name in source.columns if isinstance(name, str)]
    parsed = _parse(text, intercept, tuple(available))
    # formulaic cannot always tell which variables an expression reads, so look for their names.
    used, variables = (
        _mentioned(side, available) for side in ([*parsed.lhs, *parsed.rhs], parsed.rhs)
    )
    frame = _to_pandas(source, used, text)
    for factor in (f.expr for term in (*parsed.lhs, *parsed.rhs) for f in term.factors):
        if factor in used and frame[factor].dtype.kind in "mM":
            raise TypeError(
                f"column {factor!r} holds dates or times; convert it to a number, such as of days"
            )
    named = [name for name in vectors.values() if isinstance(name, str)]
    vectors = {
        name: _to_pandas(source, [values])[values].to_numpy() if isinstance(values, str) else values
        for name, values in vectors.items()
    }
    kept = _complete_rows(frame, vectors) if omit else _unmasked_rows(data, used + named)
    if kept is not None:
        frame, vectors = _take_rows(frame, vectors, kept)
    _require_complete(frame)

    context = _caller_context(text, available)
    vectors["y"] = _response(parsed.lhs, frame, context)
    terms = [term for term in parsed.rhs if str(term) != "1"]
    intercept = len(terms) < len(parsed.rhs)
    if all(len(term.factors) == 1 and term.factors[0].expr in available for term in terms):
        variables = [term.factors[0].expr for term in terms]
        return Formula(variables, intercept, None, {}, {}, {}, {}), frame[variables], vectors, kept

    dtypes = {name: frame[name].dtype for name in frame}
    levels = {k: d.categories.tolist() for k, d in dtypes.items() if d.name == "category"}
    # Transforms can make missing values of their own, such as a value outside the bins of a cut.
    undefined: set[int] = set()
    matrix = parsed.rhs.get_model_matrix(
        frame,
        output="sparse" if levels or "C(" in text else "numpy",
        context=context,
        na_action="drop" if omit else "raise",
        drop_rows=undefined,
    )
    if undefined and kept is not None:
        defined = ~np.isin(np.arange(len(frame)), list(undefined))
        vectors = {name: v[defined] if np.ndim(v) else v for name, v in vectors.items()}
        kept[kept] = defined
    spec = matrix.model_spec
    names = [name.replace("[T.", "[") for name in spec.column_names]
    columns = {str(term): [names[j] for j in spec.term_indices[term]] for term in terms}
    factors = {str(term): frozenset(map(str, term.factors)) for term in terms}
    formula = Formula(variables, intercept, spec, columns, factors, levels, context)
    return formula, matrix.__wrapped__[:, int(intercept) :], vectors, kept


def _mentioned(terms: Any, names: list[str]) -> list[str]:
    text = "\n".join(factor.expr for term in terms for factor in term.factors)
    return [name for name in names if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", text)]


def _columns(vectors: dict[str, Data]) -> dict[str, Floats]:
    return {k: checks.vector(k, checks.floats(k, v)) for k, v in vectors.items() if np.ndim(v)}


def _complete_rows(frame: Any, vectors: dict[str, Data]) -> Flags:
    kept: Flags = frame.notna().all(axis=1).to_numpy(copy=True)
    complete = checks.kept_rows({"data": kept, **_columns(vectors)}, [], "omit")
    return kept if complete is None else kept & complete


def _unmasked_rows(data: Data, names: list[str]) -> Flags | None:
    masks = [checks.mask_of(data[name]) for name in names] if isinstance(data, dict) else []
    return checks.kept_rows({"data": np.empty(0)}, masks, "raise")


def _take_rows(frame: Any, vectors: dict[str, Data], kept: Flags) -> tuple[Any, dict[str, Data]]:
    """Before any transform, so that centring and splines learn from the rows that are fitted."""
    frame, columns = frame[kept].reset_index(drop=True), _columns(vectors)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    checks.kept_rows({"data": kept, **columns}, [], "omit")
    for name, values in columns.items():
        mask = checks.mask_of(vectors[name])
        columns[name] = (values if mask is None else np.ma.masked_array(values, mask))[kept]
    return frame, vectors | columns
