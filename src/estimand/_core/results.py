"""The interval type, the test-result type and the table printer."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks, extras
from estimand._core.typing import Array, Values

_MOST_ROWS, _END_ROWS = 200, 20


class Interval(NamedTuple):
    """The ends of an interval or band: two numbers, or two arrays of one shape.

    Examples
    --------
    >>> low, high = es.Interval(1.5, 2.5)
    """

    low: Values
    high: Values


@dataclass(frozen=True, repr=False, eq=False)
class TestResult:
    """The outcome of a hypothesis test. Particular tests add fields.

    Like SciPy's results, it unpacks and indexes as the pair ``(statistic, pvalue)``.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
    """

    __test__ = False  # pytest would otherwise try to collect it

    statistic: Values
    pvalue: Values

    def __iter__(self) -> Iterator[Values]:
        return iter((self.statistic, self.pvalue))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int | slice) -> Values:
        return (self.statistic, self.pvalue)[index]

    def _shown(self) -> list[str]:
        return [field.name for field in fields(self) if field.repr]

    def __repr__(self) -> str:
        with np.printoptions(threshold=12, legacy="1.25"):
            shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown())
        return f"{type(self).__name__}({shown})"

    def _asdict(self) -> dict[str, Values]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """Labelled rows of numbers, shown as aligned text, or as HTML in a notebook.

    ``table[name]`` is a column, at full precision. Long tables show their first and last rows.

    Attributes
    ----------
    title : str
    rows : sequence of str
    columns : mapping
    notes : sequence of str
    compact : bool
        Whether a column "x_se" is shown beside "x", after a ±, and NaN is left blank.

    Examples
    --------
    >>> es.Table("Heights", ["oak", "elm"], {"mean": [21.5, 18.25]})
    Heights
          mean
    oak   21.5
    elm  18.25
    """

    title: str
    rows: Sequence[str]
    columns: Mapping[str, Any]
    notes: Sequence[str] = ()
    compact: bool = False

    def __getitem__(self, column: str) -> Array:
        return np.asarray(self.columns[column])

    def to_frame(self, backend: str = "pandas") -> Any:
        """The table as a data frame of "pandas", "polars" or "pyarrow".

        The row labels are pandas's index, and otherwise a first column named "label".
        """
        import narwhals as nw

        name = checks.option("backend", backend, ("pandas", "polars", "pyarrow"))
        columns = {column: self[column] for column in self.columns}
        labels = [str(label) for label in self.rows]
        if name == "pandas":
            return extras.require("pandas", "formula").DataFrame(columns, index=labels)
        return nw.from_dict({"label": labels} | columns, backend=import_module(name)).to_native()

    def _cell(self, name: str, row: int) -> str:
        value = self.columns[name][row]
        if self.compact and value != value:
            return ""
        if self.compact and 0 < self.columns.get(f"{name}_se", {row: 0})[row] < np.inf:
            return _with_error(value, self.columns[f"{name}_se"][row])
        return _format(value)

    def _cells(self) -> list[list[str]]:
        names = [
            name
            for name in self.columns
            if not (self.compact and name.endswith("_se") and name[:-3] in self.columns)
        ]
        shown: Sequence[int] = range(len(self.rows))
        if long := len(shown) > _MOST_ROWS:
            shown = [*shown[:_END_ROWS], *shown[-_END_ROWS:]]
        body = [[str(self.rows[i]), *(self._cell(name, i) for name in names)] for i in shown]
        if long:
            body.insert(_END_ROWS, ["..."] * (1 + len(names)))
        return [["", *map(str, names)], *body]

    def __repr__(self) -> str:
        cells = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = [
            "  ".join([label.ljust(first), *map(str.rjust, values, widths)]).rstrip()
            for label, *values in cells
        ]
        return "\n".join([self.title, *lines, *self.notes])

    def _repr_html_(self) -> str:
        header, *body = ([html.escape(cell) for cell in row] for row in self._cells())
        head = "".join(f"<th>{cell}</th>" for cell in header)
        rows = "".join(
            f"<tr><th>{label}</th>{''.join(f'<td>{value}</td>' for value in values)}</tr>"
            for label, *values in body
        )
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return (
            f"<table><caption>{html.escape(self.title)}</caption>"
            f"<thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>{notes}"
        )


class Tabular:
    """A result that has a `summary`, which notebooks show and data frames hold."""

    def _summary(self) -> Table:
        table: Table = self.summary()  # type: ignore[attr-defined]
        return table

    def to_frame(self, backend: str = "pandas") -> Any:
        """The `summary` as a data frame; see `Table.to_frame`."""
        return self._summary().to_frame(backend)

    def _repr_html_(self) -> str | None:
        try:
            return self._summary()._repr_html_()
        except ValueError:
            # A batch of fits, or an improper prior, has no one table; its repr is shown instead.
            return None


def _with_error(value: float, error: float) -> str:
    """To the second digit of the error."""
    if error < 1e-10 * abs(value):
        return _format(value)
    digits = 1 - int(np.floor(np.log10(error)))
    if 0 <= digits <= 7:
        return f"{value:.{digits}f} ± {error:.{digits}f}"
    return f"{_format(value)} ± {error:.2g}"


def _format(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float | np.floating) else str(value)
