"""A kernel density estimate on an even grid, in time linear in the sample size.

The sample is binned linearly on a lattice of step s bandwidths, convolved with the kernel, and
interpolated linearly. Each of the two linear steps replaces the kernel by its chord over one step,
which is off by at most s^2 / 8 times the second derivative, plus s / 4 times a jump in the slope.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimand._core import threads
from estimand._core.typing import Floats
from estimand.empirical import _kernel_sums
from estimand.empirical._kernel_sums import Shape

_LARGEST_LATTICE = 1 << 23


class KernelFacts(NamedTuple):
    shape: Shape
    # In bandwidths. The Gaussian is below 1e-16 of its peak from there on.
    reach: float
    # Both chords cost at most this times s^2 times the highest density: the largest second
    # derivatives over windows of one bandwidth, summed, over 4 times the kernel at 1/2.
    curvature: float
    # The sum of the jumps in the slope.
    kinks: float


KERNELS = {
    "gaussian": KernelFacts(Shape.GAUSSIAN, 8.6, 1.5, 0),
    "epanechnikov": KernelFacts(Shape.EPANECHNIKOV, 1, 2.1, 3),
    "triangular": KernelFacts(Shape.TRIANGULAR, 1, 0, 4),
}


class GriddedDensity(NamedTuple):
    """A density at evenly spaced points. No value is further than `error` from the exact sum."""

    points: Floats
    density: Floats
    error: float


class Gridder(NamedTuple):
    facts: KernelFacts
    bandwidth: float
    x: Floats
    masses: Floats | None
    workers: int | None

    def _gather(
        self, add: Callable[[Floats, Floats | None, Floats], None], size: int, cost: float
    ) -> Floats:
        """The sum over parts of the sample of what `add` puts on `size` nodes."""

        def task(part: slice) -> Floats:
            out = np.zeros(size)
            add(self.x[part], None if self.masses is None else self.masses[part], out)
            return out

        n = len(self.x)
        parts = threads.split(n, int(max(max(1 << 18, 8 * size) / cost, n / 64)))
        first, *others = threads.run(task, parts, self.workers)
        return sum(others, first)

    def _on_lattice(self, grid: Floats, step: float, size: int) -> tuple[Floats, float, float]:
        """The sums at the grid, the bound on their error, and the highest sum on the lattice."""
        from scipy import fft

        facts, rate = self.facts, 1 / (step * self.bandwidth)
        margin = math.ceil(facts.reach / step) + 1
        length = fft.next_fast_len(size + 2 * margin, real=True)
        rows = np.zeros((2, length))
        rows[0] = self._gather(
            lambda x, m, out: _kernel_sums.bin_linearly(x, m, grid[0], rate, margin, out), length, 1
        )
        offsets = np.arange(margin + 1.0) * step
        _kernel_sums.onto_grid(facts.shape, 1, facts.reach, np.zeros(1), None, offsets, rows[1])
        rows[1, margin:] = 0
        rows[1, :-margin:-1] = rows[1, 1:margin]
        # The convolution is circular, but what wraps around stays within the margins.
        spectra = fft.rfft(rows)
        sums = np.maximum(fft.irfft(spectra[0] * spectra[1], length), 0)
        peak = sums.max()
        # The mass within one step of a kink went to at most three nodes.
        error = (facts.curvature * step**2 + 1e-13) * peak
        error += facts.kinks * step / 2 * 3 * rows[0].max() if facts.kinks else 0
        places = (grid - grid[0]) * rate + margin
        nodes = places.astype(np.intp)
        below = sums[nodes]
        return below + (places - nodes) * (sums[nodes + 1] - below), error, peak

    def sums(self, grid: Floats, tolerance: float) -> tuple[Floats, float]:
        """Sums of kernels and their error bound, by the lattice or directly if that is cheaper."""
        facts, n, span = self.facts, len(self.x), (grid[-1] - grid[0]) / self.bandwidth
        per_point = 8 + len(grid) * min(2 * facts.reach / span, 1)
        step = min(0.95 * math.sqrt(tolerance / max(facts.curvature, 1)), 0.05)
        while (nodes := (span + 2 * facts.reach) / step) < _LARGEST_LATTICE:
            if n * per_point < 2 * n + 30 * nodes + 40_000:
                break
            values, error, peak = self._on_lattice(grid, step, math.ceil(span / step) + 2)
            if error <= tolerance * peak:
                return values, error
            step *= min(max(tolerance * peak / error, 0.25), 0.7)
        width, reach = self.bandwidth, facts.reach * self.bandwidth
        values = self._gather(
            lambda x, m, out: _kernel_sums.onto_grid(facts.shape, width, reach, x, m, grid, out),
            len(grid),
            per_point,
        )
        total = n if self.masses is None else 1
        return values, 1e-16 * total + 1e-15 * math.sqrt(n) * values.max()
