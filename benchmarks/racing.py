"""A race: one of our calls beside its peers, on the same data."""

import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

RESULTS = {}
NOTES = {}


def note(work, measured):
    """Record a figure that has no peer."""
    NOTES[work] = measured


def peer(name):
    """Mark a method as a peer. It imports its library itself, and is skipped without it."""

    def mark(method):
        method.peer_name = name
        return method

    return mark


class Race:
    """Subclasses give `title`, `prepare`, `estimand` and some peers, which return their answers.

    Our answer must agree with `truth`, by default the first peer's. A peer that does not is still
    timed, and its error is printed.
    """

    title = ""
    target = 2
    rtol = 1e-9

    def prepare(self, rng):
        raise AssertionError("a race must make its data")

    def truth(self):
        return next(iter(self.peers().values()))(self)

    def units(self, answer):
        """The amount of work in an answer, where times are compared per unit."""
        return 1

    def error(self, answer):
        """The largest error, relative to the largest true value."""
        return np.max(np.abs(np.asarray(answer) - self.expected)) / np.max(np.abs(self.expected))

    @functools.cached_property
    def expected(self):
        return np.asarray(self.truth())

    @classmethod
    def peers(cls):
        methods = {k: v for base in reversed(cls.__mro__) for k, v in vars(base).items()}
        return {m.peer_name: m for m in methods.values() if hasattr(m, "peer_name")}

    def test_speed(self, benchmark, prepared, contender):
        method = type(self).estimand if contender == "estimand" else self.peers()[contender]
        subject = RESULTS.setdefault(sys.modules[self.__module__].__doc__.rstrip("."), {})
        results = subject.setdefault((self.title, self.target), {})
        try:
            answer = method(prepared)
        except ImportError as absent:
            results[contender] = None
            pytest.skip(f"{contender} is absent: {absent}")
        benchmark.group = self.title
        if isinstance(answer, TimedElsewhere):
            answer, seconds = answer.values, answer.seconds
        else:
            answer = benchmark(method, prepared)
            seconds = benchmark.stats.stats.median
        error = prepared.error(answer)
        if contender == "estimand":
            assert error <= self.rtol
        results[contender] = (seconds / prepared.units(answer), error if error > self.rtol else 0)


class TimedElsewhere:
    """An R expression's value and median time, measured inside R. Arrays become R variables."""

    def __init__(self, expression, library="stats", **arrays):
        if shutil.which("Rscript") is None:
            raise ImportError("Rscript is not on the path")
        lines = [f"if (!suppressMessages(require({library}))) quit(status=9)"]
        with tempfile.TemporaryDirectory() as folder:
            for name, array in arrays.items():
                np.asarray(array, dtype=float).T.tofile(Path(folder, name))
                lines.append(f'{name} <- readBin("{name}", "double", {array.size})')
                if array.ndim == 2:
                    lines.append(f"dim({name}) <- c{array.shape}")
            lines += [
                f"f <- function() {expression}",
                "once <- function() { t <- Sys.time(); f(); as.numeric(Sys.time() - t, 'secs') }",
                'writeBin(c(median(replicate(7, once())), as.numeric(f())), "out")',
            ]
            run = subprocess.run(["Rscript", "-e", "; ".join(lines)], cwd=folder, check=False)
            if run.returncode == 9:
                raise ImportError(f"R has no package {library}")
            run.check_returncode()
            output = np.fromfile(Path(folder, "out"))
        self.seconds, self.values = output[0], output[1:]


def duration(seconds):
    milliseconds = seconds * 1e3
    if milliseconds < 1:
        return f"{milliseconds * 1e3:.3g} µs"
    return f"{milliseconds:,.0f} ms" if milliseconds >= 100 else f"{milliseconds:.3g} ms"


def _describe(name, result):
    if result is None:
        return f"{name} absent"
    seconds, error = result
    return f"{name} {duration(seconds)}" + (f" (error {error:.0e})" if error else "")


def _table(races):
    yield "| work | estimand | fastest peer | ratio | target | other peers |"
    yield "|---|--:|---|--:|--:|---|"
    for (title, target), results in races.items():
        peers = [item for item in results.items() if item[0] != "estimand"]
        peers.sort(key=lambda item: item[1] or (np.inf,))
        if "estimand" in results and peers and peers[0][1]:
            ours = results["estimand"][0]
            ratio = peers[0][1][0] / ours
            yield (
                f"| {title} | {duration(ours)} | {_describe(*peers[0])} | **{ratio:.1f}x** | "
                f"{target}x{'' if ratio >= target else ', missed'} | "
                f"{', '.join(_describe(*other) for other in peers[1:])} |"
            )


def markdown_tables():
    """A table for each file, under its docstring."""
    for subject, races in RESULTS.items():
        yield from [f"## {subject}", "", *_table(races), ""]
    if NOTES:
        yield from ["## Figures without a peer", "", "| work | measured |", "|---|---|"]
        yield from (f"| {work} | {measured} |" for work, measured in NOTES.items())
