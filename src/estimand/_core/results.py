"""The interval type, the test-result type and the table printer."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from estimand._core.typing import Array, Values


class Interval(NamedTuple):
    """The ends of an interval or band: two numbers, or two arrays of one shape."""

    low: Values
    high: Values


@dataclass(frozen=True, eq=False)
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

    def _asdict(self) -> dict[str, Values]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """Labelled rows of numbers, shown as aligned text, or as HTML in a notebook.

    ``table[name]`` is a column, at full precision.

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

    def __getitem__(self, column: str) -> Array:
        return np.asarray(self.columns[column])

    def to_frame(self) -> Any:
        """The table as a pandas data frame, indexed by the row labels. It needs pandas."""
        from pandas import DataFrame

        return DataFrame({name: self[name] for name in self.columns}, index=list(self.rows))

    def _cells(self) -> list[list[str]]:
        body = [
            [str(label), *(_format(column[i]) for column in self.columns.values())]
            for i, label in enumerate(self.rows)
        ]
        return [["", *self.columns], *body]

    def __repr__(self) -> str:
        cells = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = [
            "  ".join([label.ljust(first), *map(str.rjust, values, widths)])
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


def _format(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float | np.floating) else str(value)
