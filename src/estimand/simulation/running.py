"""A simulation study, from this thread to a cluster."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any

from estimand._core import checks, streams, threads
from estimand._core.errors import warn
from estimand._core.progress import Progress
from estimand._core.typing import Seed
from estimand.simulation.blocks import Block, Job, run_remotely
from estimand.simulation.checkpoint import Checkpoint
from estimand.simulation.ledger import AllFailed, Ledger
from estimand.simulation.settings import Grid, describe, describe_experiment, digest, read_grid
from estimand.simulation.study import Study, assemble

_BLOCK_SIZE = 1000


def _on_threads(ledger: Ledger, n_threads: int) -> None:
    lock, cancelled = threading.Lock(), list[bool]()

    def work(_: int) -> None:
        try:
            while not cancelled:
                with lock:
                    task = ledger.take(n_threads)
                if task is None:
                    return
                block = task[0].run(*task[1:], cancelled)
                with lock:
                    ledger.record(block)
        except BaseException:
            cancelled.append(True)
            raise

    try:
        threads.run(work, range(n_threads), n_threads)
    finally:
        cancelled.append(True)


def _on_executor(ledger: Ledger, executor: Any, workers: int | None) -> None:
    client = executor if hasattr(executor, "get_executor") else None
    # Dask would otherwise merge tasks that look alike.
    pool = executor if client is None else client.get_executor(pure=False)
    if not isinstance(pool, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r}"
        )
    pending, n_workers, asked = set[Future[Block]](), threads.count_workers(workers), -1.0
    try:
        while True:
            if client is not None and workers is None and time.monotonic() > asked + 1:
                n_workers, asked = max(sum(client.nthreads().values()), 1), time.monotonic()
            while len(pending) < 2 * n_workers and (task := ledger.take(n_workers)):
                pending.add(pool.submit(run_remotely, *task))
            if not pending:
                return
            done, pending = wait(pending, timeout=0.5, return_when=FIRST_COMPLETED)
            # What finished is saved before a broken worker's error is raised.
            for future in sorted(done, key=lambda future: future.exception() is not None):
                ledger.record(future.result())
    finally:
        for future in pending:
            future.cancel()


def simulate(
    experiment: Callable[..., Any],
    n_replicates: int,
    *,
    grid: Grid = None,
    batched: bool = False,
    block_size: int | None = None,
    rng: Seed = None,
    workers: int | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    version: Any = None,
    progress: bool = True,
) -> Study:
    """Run an experiment many times, with the same numbers wherever it runs.

    Parameters
    ----------
    experiment : callable
        ``experiment(rng, **setting)`` returns a number, an array, an `Interval` or a dict of them.
        It must take all its randomness from `rng`.
    n_replicates : int
        For each setting.
    grid : dict of lists, or list of dicts, optional
        The values of each keyword, which are crossed; or the settings themselves.
    batched : bool
        Whether ``experiment(rng, size, **setting)`` returns `size` replicates along the first axis.
    block_size : int, optional
        That `size`; by default 1,000. Whole blocks are always drawn, so it fixes the values.
    rng : optional
        Anything that `numpy.random.default_rng` takes. None resumes a checkpoint's own seed.
    workers : int, optional
        The number of threads; by default one. With an executor, how many workers it has; by default
        the threads of a Dask cluster, or else this machine's CPUs.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
    checkpoint : path, optional
        A folder for finished blocks. The same call resumes from it, and more replicates extend it.
    version : optional
        Change it when something that the experiment calls or reads has changed, so that an older
        checkpoint is refused. The experiment's own name and source are compared anyway.
    progress : bool
        Whether a long call may show a progress bar.

    Returns
    -------
    Study
        A replicate that raises is recorded in `failures`, and the call warns once. If the first 20
        all do, or the first 3 batched calls, that error is raised instead.

    Examples
    --------
    >>> study = es.simulate(lambda rng, n: rng.random(n).max(), 2000, grid={"n": [4, 9]}, rng=1)
    >>> study.values.shape, study.summary(truth=1)["bias"].round(2)
    ((2, 2000), array([-0.2, -0.1]))
    """
    if not callable(experiment):
        raise TypeError(f"experiment must be a function, not {type(experiment).__name__}")
    n = checks.count("n_replicates", n_replicates)
    threads.check_workers(workers)
    if block_size is not None and not batched:
        raise TypeError("block_size is for an experiment that takes a size; pass batched=True")
    size = checks.count("block_size", _BLOCK_SIZE if block_size is None else block_size)
    (settings, shape), key, store = read_grid(grid), streams.draw_key(rng), None
    if checkpoint is not None:
        identity = {
            "grid": digest(describe(settings)),
            "experiment": digest(describe_experiment(experiment)),
            "version": digest(describe(version)),
            "block_size": size if batched else None,
        }
        store = Checkpoint(checkpoint, identity, key, given=rng is not None)
        key = store.key
    jobs = [Job(experiment, j, s, key, size if batched else None) for j, s in enumerate(settings)]

    fatal = None
    with Progress("replicates", None, progress) as bar:
        try:
            ledger = Ledger(jobs, n, store, bar)
            if executor is not None:
                _on_executor(ledger, executor, workers)
            else:
                _on_threads(ledger, 1 if workers is None else threads.count_workers(workers))
        except AllFailed as error:
            fatal = error.args
    if fatal:
        _raise_again(jobs[fatal[1]], fatal[2], fatal[0])
    study = assemble(jobs, shape, n, ledger.blocks)
    if study.failures:
        warn(f"{study.failure_note()}; see study.failures and study.replay")
    return study


def _raise_again(job: Job, replicate: int, message: str) -> None:
    """Running it here gives the error its own type and traceback, whichever worker saw it."""
    note = "The first replicates of the study all failed."
    try:
        job.attempt(replicate)
    except Exception as error:
        error.add_note(note)
        raise
    raise RuntimeError(f"{note} They do not fail in this process, but workers report {message}")
