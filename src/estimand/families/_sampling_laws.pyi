from enum import IntEnum

import numpy as np

class Kind(IntEnum):
    GAUSSIAN = 0
    BINOMIAL = 1
    POISSON = 2
    GAMMA = 3
    INVERSE_GAUSSIAN = 4
    NEGATIVE_BINOMIAL = 5
    FISHER = 6

class Order(IntEnum):
    PROBABILITY = 0
    LIKELIHOOD_RATIO = 1
    UNBIASED = 2
    LOWER_TAIL = 3
    UPPER_TAIL = 4

poisson_peak: np.ufunc
tail: np.ufunc
cut: np.ufunc
summit: np.ufunc
extremes: np.ufunc
