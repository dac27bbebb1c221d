"""Type aliases."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Always float64, but NumPy's own annotations often promise no more than this.
Floats: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]
Key: TypeAlias = NDArray[np.uint64]

# Anything that holds numbers: a list, an array, or a pandas, Polars or Arrow object.
Data: TypeAlias = Any
# Anything that numpy.random.default_rng takes.
Seed: TypeAlias = Any
# A float for one problem, an array for several.
Values: TypeAlias = Any
