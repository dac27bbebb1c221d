"""The result of a simulation study."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks, threads
from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Array, Flags
from estimand.simulation import measures
from estimand.simulation.blocks import SOLE, Block, Job, generator, is_interval, merge
from estimand.simulation.settings import Setting, describe, label


class Failure(NamedTuple):
    """A replicate that raised an error.

    Examples
    --------
    >>> es.simulation.Failure(3, {"n": 10}, "ValueError: no variation").replicate
    3
    """

    replicate: int
    setting: Setting
    error: str


@dataclass(frozen=True, repr=False, eq=False)
class Study(Tabular):
    """The replicates of an experiment, made by `simulate`. Pickling leaves the experiment behind.

    Attributes
    ----------
    settings : list of dict
        In the order of the grid, whose last name varies fastest.
    failed : ndarray
        Which replicates raised an error, in an array of shape ``(*grid, replicate)``.
    failures : list of Failure

    Examples
    --------
    >>> study = es.simulate(lambda rng: {"x": rng.normal(size=3)}, 50, rng=1)
    >>> study.values["x"].shape, bool((study.replay(7)["x"] == study.values["x"][7]).all())
    ((50, 3), True)
    """

    settings: list[Setting]
    failed: Flags
    failures: list[Failure]
    # Of shape (setting, replicate, ...).
    _columns: dict[str, Array]
    # Those of them that were true or false, before NaN made them numbers.
    _flags: list[str]
    _jobs: list[Job]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_jobs": [replace(job, experiment=_left_behind) for job in self._jobs]}

    @property
    def n_replicates(self) -> int:
        """The number for each setting."""
        return int(self.failed.shape[-1])

    @property
    def values(self) -> Any:
        """The experiment's results, with the axes ``(*grid, replicate)`` before their own.

        NaN stands for a replicate that failed, and pads a result that is smaller than others.
        """
        columns = self._columns.items()
        out: dict[str, Any] = {k: v.reshape(self.failed.shape + v.shape[2:]) for k, v in columns}
        for name in [k.removesuffix(".low") for k in out if k.endswith(".low")]:
            if f"{name}.high" in out and name not in out:
                out[name] = Interval(out.pop(f"{name}.low"), out.pop(f"{name}.high"))
        return out[SOLE] if list(out) == [SOLE] else out

    def _job(self, replicate: int, setting: Setting) -> Job:
        if checks.count("replicate", replicate, 0) >= self.n_replicates:
            raise ValueError(f"replicate is {replicate}, but they end at {self.n_replicates - 1}")

        def same(a: Any, b: Any) -> bool:
            return a is b or bool(
                a == b if np.isscalar(a) & np.isscalar(b) else describe(a) == describe(b)
            )

        jobs = [
            job
            for job in self._jobs
            if all(k in job.arguments and same(job.arguments[k], v) for k, v in setting.items())
        ]
        # A setting that only adds keywords to the one named is not meant.
        jobs = [job for job in jobs if len(job.arguments) == len(setting)] or jobs
        if len(jobs) != 1:
            raise ValueError(f"{len(jobs)} settings of the grid match {setting}; name exactly one")
        return jobs[0]

    def generator(self, replicate: int, /, **setting: Any) -> np.random.Generator:
        """A fresh copy of the generator that a replicate, or its block, received."""
        return generator(self._job(replicate, setting).words(replicate))

    def replay(self, replicate: int, /, **setting: Any) -> Any:
        """Run one replicate again in this process, and return its result or raise its error.

        For a batched experiment its whole block is run.
        """
        job = self._job(replicate, setting)
        with threads.serial_blas:
            result = job.call(job.words(replicate))
        return result if job.size is None else _row(result, replicate % job.size)

    def failure_note(self) -> str:
        """A sentence on the failures; empty if there were none."""
        if not self.failures:
            return ""
        first = self.failures[0]
        where = ", ".join(f"{name}={label(value)}" for name, value in first.setting.items())
        return (
            f"{len(self.failures)} of {self.failed.size} replicates failed, first replicate "
            f"{first.replicate}{f' at {where}' * bool(where)} with {first.error}"
        )

    def summary(
        self, truth: Any = None, *, alpha: float = 0.05, pvalues: Collection[str] | None = None
    ) -> Table:
        """The performance of each result at each setting, with Monte Carlo errors.

        Every number gets its mean and variance, and with a truth its bias and RMSE. An `Interval`,
        or a pair named like "low" and "high" or "b_low" and "b_high", gets its mean width and its
        coverage. A p-value gets its rejection rate. Failures and NaN are counted and left out.

        Parameters
        ----------
        truth : array_like, dict or callable, optional
            For all estimates and intervals, or in a dict for those that it names. A function of
            the setting's keywords returns either.
        alpha : float
            A p-value up to this rejects.
        pvalues : collection of str, optional
            Which results are p-values; by default those named like "pvalue" or "t_p_values".

        Returns
        -------
        Table
            With a column for each keyword of the grid. ``to_frame()`` converts it.
        """
        if not 0 < (alpha := checks.number("alpha", alpha)) < 1:
            raise ValueError(f"alpha must lie between 0 and 1, not {alpha}")
        quantities = measures.quantities(self._columns, self._flags, pvalues)
        failures = self.failed.reshape(len(self.settings), -1).sum(axis=1)
        names, rows = [], []
        for j, setting in enumerate(self.settings):
            given = truth(**setting) if callable(truth) else truth
            for name, figures in measures.assess(quantities, j, given, alpha):
                names.append(name)
                rows.append((setting, {"failed": failures[j]} | figures))
        keywords = dict.fromkeys(name for setting in self.settings for name in setting)
        # A keyword may have the name of a measure.
        columns = {
            name + "_setting" * (name in measures.COLUMNS): [
                label(s.get(name, "")) for s, _ in rows
            ]
            for name in keywords
        }
        for name in measures.COLUMNS:
            if any(name in figures for _, figures in rows):
                columns[name] = [figures.get(name, np.nan) for _, figures in rows]
        notes = [self.failure_note()] if self.failures else []
        return Table(f"{self.n_replicates} replicates", names, columns, notes, compact=True)

    def __repr__(self) -> str:
        return (
            f"Study(settings={len(self.settings)}, n_replicates={self.n_replicates}, "
            f"failures={len(self.failures)})"
        )


def _left_behind(*arguments: object, **setting: object) -> None:
    raise ValueError(
        "a pickled study leaves its experiment behind; call it on study.generator(...)"
    )


def _row(result: Any, index: int) -> Any:
    if isinstance(result, Mapping):
        return {name: _row(value, index) for name, value in result.items()}
    if is_interval(result):
        return Interval(*(_row(end, index) for end in result))
    return np.asarray(result)[index]


def assemble(jobs: list[Job], shape: tuple[int, ...], n: int, blocks: list[Block]) -> Study:
    failed, failures = np.zeros((len(jobs), n), dtype=bool), []
    parts, lengths = [], []
    for block in sorted(blocks, key=lambda block: block[:2]):
        errors = {replicate: text for replicate, text in block.errors.items() if replicate < n}
        failed[block.setting, list(errors)] = True
        failures += [Failure(i, jobs[block.setting].arguments, text) for i, text in errors.items()]
        if (length := min(block.stop, n) - block.start - len(errors)) > 0:
            parts.append({name: values[:length] for name, values in block.values.items()})
            lengths.append(length)
    columns = merge(parts, lengths)
    flags = [name for name, values in columns.items() if values.dtype == bool]
    for name, values in columns.items():
        if failures:
            columns[name] = np.full((failed.size, *values.shape[1:]), np.nan)
            columns[name][~failed.ravel()] = values
        columns[name] = columns[name].reshape(*failed.shape, *values.shape[1:])
    settings = [job.arguments for job in jobs]
    return Study(settings, failed.reshape(*shape, n), failures, columns, flags, jobs)
