"""The thread pool.

Work is cut into tasks by its size alone, and results come back in task order, so that no result
depends on the number of workers. Tasks should last from about a millisecond to a fraction of a
second: Ctrl-C is answered between them.
"""

import contextvars
import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any, TypeVar

from estimand._core import checks
from estimand._core.progress import Progress
from estimand._core.shared_state import SharedSetting

Item = TypeVar("Item")
Result = TypeVar("Result")

_inside_task = contextvars.ContextVar("inside_task", default=False)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    # Threads start on demand, so the ceiling costs nothing.
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="estimand")


if hasattr(os, "register_at_fork"):
    # A child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


@functools.cache
def _blas_controller() -> Any:
    import_module("scipy.linalg")  # the controller sees only the libraries already loaded
    return import_module("threadpoolctl").ThreadpoolController().select(user_api="blas")


def _limit_blas() -> Callable[[], None]:
    # OpenBLAS obeys the first thread that limits it until that lets go, and any may leave last.
    let_go = import_module("threadpoolctl").OpenBLASController.clear_controlling_thread
    limiter = _blas_controller().limit(limits=1)
    let_go()

    def restore() -> None:
        limiter.restore_original_limits()
        let_go()

    return restore


# BLAS threads that spin beside ours slow both several times over.
serial_blas = SharedSetting(_limit_blas)


def check_workers(workers: int | None) -> None:
    if workers is not None and workers != -1:
        checks.count("workers", workers)


def count_workers(workers: int | None) -> int:
    """The number of threads that `workers` stands for; None and -1 mean all that are allowed."""
    check_workers(workers)
    if workers is not None and workers != -1:
        return int(workers)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if limit := os.environ.get("ESTIMAND_NUM_THREADS"):
        if not limit.strip().isdigit() or int(limit) < 1:
            raise ValueError(f"ESTIMAND_NUM_THREADS must be a positive integer, not {limit!r}")
        return min(cpus, int(limit))
    # OpenMP's variable may list one count for each level of nesting.
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cpus, int(limit) or cpus) if limit.isdigit() else cpus


def split(total: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover ``range(total)``."""
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def as_task(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call it as `run` calls a task: whatever it runs stays on this thread."""
    context = contextvars.copy_context()
    context.run(_inside_task.set, True)
    return context.run(function, *arguments)


def run(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int | None,
    progress: str | None = None,
) -> list[Result]:
    """``[task(item) for item in items]`` on up to `workers` threads, the caller's among them.

    `progress` labels the bar; None shows none. If tasks fail, the earliest one's error is raised.
    """
    if len(items) <= 1 or _inside_task.get():
        return [task(item) for item in items]

    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def work(bar: Progress | None = None) -> None:
        _inside_task.set(True)
        reported = 0
        while True:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = task(item)
            except BaseException as error:
                errors[index if isinstance(error, Exception) else -1] = error
                waiting.clear()
            if bar is not None:
                done = len(results)
                bar.advance(done - reported)
                reported = done

    # A copied context also carries numpy.errstate to the other threads.
    helpers = []
    try:
        for _ in range(min(count_workers(workers), len(items)) - 1):
            helpers.append(_pool().submit(contextvars.copy_context().run, work))
        with Progress(progress or "", len(items), progress is not None) as bar:
            contextvars.copy_context().run(work, bar)
    finally:
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]
