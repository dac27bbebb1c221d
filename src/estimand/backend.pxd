# All that other packages may cimport. Each name is described where it is declared.
# None of it depends on the instruction set, so one build of an extension serves them all.

from estimand._core._band cimport (  # no-cython-lint
    band_add_row,
    band_cholesky,
    band_inverse,
    band_substitute,
)
from estimand._core._callback cimport Callback  # no-cython-lint
