"""Time every public call that takes data beside its fastest peer, over sizes, inputs and ways in.

python benchmarks/survey.py [-k TEXT] [--largest N]
"""

import argparse
import functools
import importlib
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from racing import duration
from wide.cases import SHAPES, SIZES, WAYS, Case

SECONDS_PER_TIMING = 0.03
# Other inputs and ways in are tried at the largest size up to this.
VARIED_AT = 100_000


class Cell(NamedTuple):
    case: Case
    n: int
    variant: str
    ours: float
    peer: str
    theirs: float

    @property
    def ratio(self):
        return self.theirs / self.ours

    @property
    def where(self):
        return f"n = {self.n:,}" + f", {self.variant}" * bool(self.variant)


def timed(function, arguments):
    """The answer, and the median time. A call of over a second is its own only measure."""
    began = time.perf_counter()
    answer = function(*arguments)
    if (first := time.perf_counter() - began) > 1:
        return answer, first
    times = []
    while len(times) < (1 if first > 0.1 else 3) or sum(times) < SECONDS_PER_TIMING:
        began = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - began)
    return answer, statistics.median(times)


def measure(case, n, variant):
    rng = np.random.default_rng(2027)
    arguments = case.data(functools.partial(SHAPES.get(variant, SHAPES["normal"]), rng), rng, n)
    if variant in WAYS:
        arguments = [WAYS[variant](a) if isinstance(a, np.ndarray) else a for a in arguments]
    answer, ours = timed(case.ours, arguments)
    times = {}
    for index, (name, peer) in enumerate(case.peers.items()):
        if n > case.limits.get(name, np.inf):
            continue
        try:
            theirs, times[name] = timed(peer, arguments)
        except ImportError as absent:
            print(f"{name} is absent: {absent}")
            continue
        # Peers compute in single precision when given it.
        if index == 0 and case.rtol is not None and variant != "float32":
            error = np.nanmax(np.abs(np.subtract(answer, theirs))) / np.nanmax(np.abs(theirs))
            assert not error > case.rtol, (
                f"{case.name}, n = {n}, {variant}: {error:.1e} from {name}"
            )
    fastest = min(times, key=times.get, default="")
    return Cell(case, n, variant, ours, fastest, times.get(fastest, np.nan))


def survey(case, largest):
    sizes = [n for n in case.sizes if n <= largest] or case.sizes[:1]
    varied = max((n for n in sizes if n <= VARIED_AT), default=sizes[0])
    measure(case, sizes[0], "")  # imports and compilation are not what is measured
    cells = [measure(case, n, "") for n in sizes]
    return cells + [measure(case, varied, variant) for variant in (*case.shapes, *case.ways)]


def worst(cells):
    raced = [cell for cell in cells if cell.peer]
    return min(raced, key=lambda cell: cell.ratio, default=None)


def row(cells):
    def entry(cell):
        if not cell.peer:
            return duration(cell.ours)
        return f"{cell.ratio:.1f}" if cell.ratio >= cell.case.target else f"**{cell.ratio:.1f}**"

    plain, other = [c for c in cells if not c.variant], worst([c for c in cells if c.variant])
    columns = [
        [c for c in plain if min(SIZES, key=lambda n: abs(np.log(n / c.n))) == n] for n in SIZES
    ]
    entries = [
        " ".join(entry(c) + f" (n = {c.n:,})" * (c.n not in SIZES) for c in column)
        for column in columns
    ]
    growth = ""
    if len(plain) > 1:
        growth = (
            f"{np.log(plain[-1].ours / plain[-2].ours) / np.log(plain[-1].n / plain[-2].n):.1f}"
        )
    peers = ", ".join(dict.fromkeys(cell.peer for cell in cells if cell.peer))
    variant = f"{entry(other)} ({other.variant})" if other else ""
    case = cells[0].case
    return f"| {' | '.join([case.name, peers, *entries, variant, growth, f'{case.target:g}'])} |"


def report(results):
    short = [cell for cells in results if (cell := worst(cells)) and cell.ratio < cell.case.target]
    cells = [cell for cells in results for cell in cells if cell.peer]
    met = sum(cell.ratio >= cell.case.target for cell in cells)
    print(f"\n{met} of {len(cells)} timings of {len(results)} cases meet their target.\n")
    print("| short of its target | worst at | estimand | peer | ratio | cause |")
    print("|---|---|--:|---|--:|---|")
    for cell in sorted(short, key=lambda cell: cell.ratio):
        print(
            f"| {cell.case.name} | {cell.where} | {duration(cell.ours)} | "
            f"{cell.peer} {duration(cell.theirs)} | {cell.ratio:.2f} | {cell.case.cause} |"
        )
    print("\n| call | peers | n = 30 | 1e3 | 1e5 | 1e7 | worst other input | growth | target |")
    print("|---|---|--:|--:|--:|--:|---|--:|--:|")
    for cells in sorted(results, key=lambda cells: getattr(worst(cells), "ratio", np.inf)):
        print(row(cells))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only cases whose name or subject holds this")
    parser.add_argument("--largest", type=float, default=np.inf, help="the largest n")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results, failures = [], 0
    for path in sorted(Path(__file__).parent.glob("wide/speed_*.py")):
        for case in importlib.import_module(f"wide.{path.stem}").CASES:
            if options.k in f"{path.stem} {case.name}":
                try:
                    results.append(survey(case, options.largest))
                except Exception as error:  # one case must not cost the run of the others
                    print(f"FAILED {case.name}: {error!r}")
                    failures += 1
    report(results)
    sys.exit(failures > 0)
