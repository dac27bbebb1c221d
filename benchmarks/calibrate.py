"""Measure the coverage of every interval and band, and the size of every test.

python benchmarks/calibrate.py [-k TEXT] [--quick]
"""

import argparse
import importlib
import sys
import warnings
import zlib
from pathlib import Path
from typing import NamedTuple

from scipy.stats import binom

import estimand as es

from calibration.cells import KINDS, LEVEL

# The chance that a correct library has any rate suspected. A suspect is then measured again.
FALSE_ALARM = 0.01
ONE_SIDED = ("conservative", "asymptotic bound")


class Rate(NamedTuple):
    value: float
    error: float
    failures: int
    replicates: int

    def __str__(self):
        failed = f" ({self.failures / self.replicates:.1%} failed)" * bool(self.failures)
        return f"{100 * self.value:.2f} ± {100 * self.error:.2f}{failed}"


def measure(cell, n, replicates, attempt):
    options = {"batched": True, "block_size": min(replicates, 500)} if cell.batched else {}
    seed = [zlib.crc32(cell.name.encode()), n, attempt]
    study = es.simulate(cell.errs, replicates, grid={"n": [n]}, rng=seed, progress=False, **options)
    table = study.summary()
    return Rate(table["mean"][0], table["mean_se"][0], len(study.failures), replicates)


def holds(cell, n, rate, chance):
    is_limit = cell.kind.startswith("asymptotic")
    if is_limit and n != cell.sizes[-1]:
        return True
    # The limits are those under the claim, which an observed rate of 0 cannot shrink.
    slack, count = is_limit * LEVEL / 10, rate.replicates
    high = binom.isf(chance, count, LEVEL + slack) / count
    low = binom.ppf(chance, count, LEVEL - slack) / count
    within = rate.value <= high and (rate.value >= low or cell.kind in ONE_SIDED)
    return within and rate.failures <= rate.replicates / 1000


def judge(cell, n, replicates, chance):
    rate = measure(cell, n, replicates, 0)
    if holds(cell, n, rate, chance):
        return str(rate), True
    rate = measure(cell, n, 5 * replicates, 1)
    return (str(rate), True) if holds(cell, n, rate, chance) else (f"**{rate}, a miss**", False)


def main(pattern, quick):
    subjects = {
        path.stem.removeprefix("levels_"): importlib.import_module(f"calibration.{path.stem}").CELLS
        for path in sorted(Path(__file__).parent.glob("calibration/levels_*.py"))
    }
    chance = FALSE_ALARM / 4 / sum(map(len, subjects.values()))
    misses = 0
    for subject, cells in subjects.items():
        if cells := [cell for cell in cells if pattern in f"{subject} {cell.name}"]:
            print(f"\n## `es.{subject}`\n\n| method | kind | small n | % | large n | % |")
            print("|---|---|--:|--:|--:|--:|")
        for cell in cells:
            assert cell.kind in KINDS
            entries = [cell.name, cell.kind]
            for n in cell.sizes:
                replicates = max(cell.replicates // 10, 20) if quick else cell.replicates
                text, held = judge(cell, n, replicates, chance)
                entries += [f"{n:,}", text]
                misses += not held
            print(f"| {' | '.join(entries)} |", flush=True)
    print(f"\nConfirmed misses: {misses}. A rate is suspected in a binomial tail of {chance:.0e}.")
    return misses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only cells whose name or subject holds this")
    parser.add_argument("--quick", action="store_true", help="a tenth of the replicates")
    options = parser.parse_args()
    warnings.simplefilter("ignore", es.EstimandWarning)
    sys.exit(bool(main(options.k, options.quick)))
