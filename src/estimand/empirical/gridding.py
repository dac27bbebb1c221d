"""A kernel density estimate on an even grid, in time linear in the sample size.

The sample is binned linearly on a lattice of step s bandwidths, convolved with the kernel, and
interpolated linearly. Each of the two linear steps replaces the kernel by its chord over one step,
which is off by at most s^2 / 8 times the second derivative, plus s / 4 times a jump in the slope.
Small samples, and grids that are coarse beside the bandwidth, are summed without binning.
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
    """A density at evenly spaced points. No value is further than `error` from the exact sum.

    Examples
    --------
    >>> es.empirical.kernel_density([1, 2, 4], 1).grid(3, (0, 5)).points
    array([0. , 2.5, 5. ])
    """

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
        if n * cost <= 1 << 18:
            return task(slice(None))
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
        # Binning also rounds each place by up to 2^-25 of a step.
        error = (facts.curvature * step**2 + 4e-7 * step + 1e-13) * peak
        # The mass within one step of a kink went to at most three nodes.
        error += facts.kinks * step / 2 * 3 * rows[0].max() if facts.kinks else 0
        places = (grid - grid[0]) * rate + margin
        nodes = places.astype(np.intp)
        below = sums[nodes]
        return below + (places - nodes) * (sums[nodes + 1] - below), error, peak

    def _directly(self, grid: Floats, reach: float) -> Floats:
        """Each point's kernel, added to the nodes within `reach` bandwidths of it."""
        shape, width = self.facts.shape, self.bandwidth
        return self._gather(
            lambda x, m, out: _kernel_sums.onto_grid(shape, width, reach * width, x, m, grid, out),
            len(grid),
            min(len(grid), 32),
        )

    def _by_cubics(self, grid: Floats, step: float, reach: float) -> tuple[Floats, float, float]:
        """As `_on_lattice`, from direct Gaussian sums on a coarse lattice about zero.

        A cubic is off by 3 s^4 / 128 times the fourth derivative, which is under 17 times the
        highest density. Kernels cut at `reach` lose under 4 exp(-reach^2 / 2) times that.
        """
        low, span = float(grid[0]), float(grid[-1] - grid[0]) / self.bandwidth
        margin = self.facts.reach
        nodes, values = np.empty(math.ceil((span + 2 * margin) / step) + 1), np.empty(len(grid))
        _kernel_sums.space_evenly(-margin * self.bandwidth, (span + margin) * self.bandwidth, nodes)
        sums = self._replace(x=self.x - low)._directly(nodes, reach)
        peak = _kernel_sums.interpolate_cubically(nodes, sums, grid - low, values)
        error = (0.4 * step**4 + 4 * math.exp(-(reach**2) / 2) + 1e-13) * peak
        return values, error, peak

    def sums(self, grid: Floats, tolerance: float) -> tuple[Floats, float]:
        """Sums of kernels and their error bound, by the cheapest of the three routes."""
        facts, n, span = self.facts, len(self.x), float(grid[-1] - grid[0]) / self.bandwidth
        direct_cost = n * (8 + len(grid) * min(2 * facts.reach / span, 1))
        step = min(0.95 * math.sqrt(tolerance / max(facts.curvature, 1)), 0.05)
        if facts.shape == Shape.GAUSSIAN and span < 2 * len(grid):
            coarse, reach = (
                min((2 * tolerance) ** 0.25, 0.2),
                math.sqrt(2 * math.log(40 / tolerance)),
            )
            if n * 2 * reach / coarse < min(direct_cost, 30 * (span + 17) / step + 40_000):
                values, error, peak = self._by_cubics(grid, coarse, reach)
                if error <= tolerance * peak:
                    return values, error + self._floor(peak)
        while (nodes := (span + 2 * facts.reach) / step) < _LARGEST_LATTICE:
            if direct_cost < 2 * n + 30 * nodes + 40_000:
                break
            values, error, peak = self._on_lattice(grid, step, math.ceil(span / step) + 2)
            if error <= tolerance * peak:
                return values, error + self._floor(peak)
            step *= min(max(tolerance * peak / error, 0.25), 0.7)
        values = self._directly(grid, facts.reach)
        return values, self._floor(values.max())

    def _floor(self, peak: float) -> float:
        """What the rounding of n terms, and the Gaussian's tails beyond its reach, can add."""
        n = len(self.x)
        return 2.3e-16 * (n + 100) * peak + 1e-16 * (n if self.masses is None else 1)
