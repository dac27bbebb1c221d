"""Which replicates are done, and which to hand out next."""

import time
from collections import deque

from estimand._core.progress import Progress
from estimand.simulation.blocks import Block, Job
from estimand.simulation.checkpoint import Checkpoint

# If so many replicates fail, or calls of a batched experiment, and none succeeds, the run stops.
_FIRST_REPLICATES, _FIRST_CALLS = 20, 3
# Tasks last a fiftieth of the run so far, within these seconds: few files, and little to lose.
_SHORTEST, _LONGEST = 0.1, 10.0
_MOST_CALLS = 1 << 16


class AllFailed(Exception):
    """The first replicates all raised errors."""


class Ledger:
    """Sizes of tasks follow their measured cost. No value depends on them. Not thread-safe."""

    def __init__(
        self, jobs: list[Job], n: int, checkpoint: Checkpoint | None, bar: Progress
    ) -> None:
        self.jobs, self.checkpoint, self.bar = jobs, checkpoint, bar
        self.unit = jobs[0].size or 1
        self.end = -(-n // self.unit) * self.unit
        first = _FIRST_CALLS if jobs[0].size else _FIRST_REPLICATES
        self.trial_end = min(-(-first // len(jobs)) * self.unit, self.end)
        self.trials_left, self.succeeded = self.trial_end * len(jobs), False
        self.blocks: list[Block] = []
        self.unsaved: list[Block] = []
        self.gaps = [deque[tuple[int, int]]() for _ in jobs]
        self.calls_per_second = [0.0] * len(jobs)
        self.last_calls = [0] * len(jobs)
        self.began = time.monotonic()
        self._restore([] if checkpoint is None else checkpoint.load())
        self.left = sum(stop - start for gaps in self.gaps for start, stop in gaps)
        self.turns = deque(j for j, gaps in enumerate(self.gaps) if gaps)
        bar.expect(self.left)

    def _restore(self, blocks: list[Block]) -> None:
        reached = [0] * len(self.jobs)
        for block in sorted(blocks, key=lambda block: (block.start, -block.stop)):
            # After a torn file, or two runs at once, blocks can overlap. Those are run again.
            if reached[block.setting] <= block.start < self.end:
                if reached[block.setting] < block.start:
                    self.gaps[block.setting].append((reached[block.setting], block.start))
                reached[block.setting] = block.stop
                self._count(block)
        for gaps, start in zip(self.gaps, reached, strict=True):
            if start < self.end:
                gaps.append((start, self.end))

    def _count(self, block: Block) -> None:
        self.blocks.append(block)
        self.succeeded |= len(block.errors) < block.stop - block.start
        self.trials_left -= sum(replicate < self.trial_end for replicate in block.errors)
        if self.trials_left == 0:
            raise AllFailed(block.errors[block.start], block.setting, block.start)

    def take(self, n_workers: int) -> tuple[Job, int, int] | None:
        """The next task; the settings take turns."""
        if not self.turns:
            return None
        j = self.turns.popleft()
        start, stop = self.gaps[j].popleft()
        seconds = min(max((time.monotonic() - self.began) / 50, _SHORTEST), _LONGEST)
        rate = self.calls_per_second[j]
        # Near the end tasks shrink, so that the workers finish together.
        share = max(self.left / self.unit / (2 * n_workers), rate * _SHORTEST / 10)
        calls = int(min(rate * seconds, share, 16 * self.last_calls[j], _MOST_CALLS))
        middle = min(start + max(calls, 1) * self.unit, stop)
        if middle < stop:
            self.gaps[j].appendleft((middle, stop))
        if self.gaps[j]:
            self.turns.append(j)
        self.left -= middle - start
        return self.jobs[j], start, middle

    def record(self, block: Block) -> None:
        if not (calls := (block.stop - block.start) // self.unit):
            return
        self.calls_per_second[block.setting] = calls / max(block.seconds, 1e-6)
        self.last_calls[block.setting] = max(calls, self.last_calls[block.setting])
        self._count(block)
        self.bar.advance(block.stop - block.start)
        if self.checkpoint is not None:
            self.unsaved.append(block)
            # An experiment that never worked leaves nothing, so its corrected form is not refused.
            while self.succeeded and self.unsaved:
                self.checkpoint.save(self.unsaved.pop())
