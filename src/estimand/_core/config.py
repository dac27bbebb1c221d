"""The build and its environment: where its Cython declarations are, and a report."""

import os
import platform
from importlib import import_module

from estimand._core import simd, threads


def get_include() -> str:
    """The folder to put on Cython's include path, for ``from estimand.backend cimport ...``.

    Examples
    --------
    >>> from pathlib import Path
    >>> Path(es.get_include(), "estimand", "backend.pxd").is_file()
    True
    """
    return os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def show_config() -> None:
    """Print the versions, the instruction set in use, the threads and the BLAS libraries.

    Examples
    --------
    >>> es.show_config()
    estimand ...
    """
    from importlib.metadata import version

    from threadpoolctl import threadpool_info

    import_module("scipy.linalg")  # loads SciPy's own BLAS, so that it is listed
    rows = [(name, version(name)) for name in ("estimand", "numpy", "scipy", "narwhals")]
    rows += [
        ("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        (
            "instruction set",
            f"{simd.LEVEL} ({simd.DESCRIPTIONS[simd.LEVEL]}); "
            f"available: {', '.join(simd.SUPPORTED)}",
        ),
        ("threads", str(threads.count_workers(None))),
    ]
    rows += [
        (
            "BLAS",
            f"{pool['internal_api']} {pool['version']}, {pool.get('architecture', 'default')} "
            f"kernels, {pool['num_threads']} threads",
        )
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    ]
    for name, value in rows:
        print(f"{name:<17}{value}")
