"""Random streams.

A call draws one key from the user's generator. Each chain or fixed block of replicates then has
the stream that the key and its own index determine, whichever thread runs it. Kernels open theirs
through random.pxd.
"""

import numpy as np

from estimand._core.typing import Key, Seed


def draw_key(rng: Seed, *shape: int) -> Key:
    """Four random words along the last axis.

    They are drawn, not spawned, so that restoring a generator's state replays a call.
    """
    return np.asarray(np.random.default_rng(rng).bit_generator.random_raw((*shape, 4)))


def generator(key: Key, index: int) -> np.random.Generator:
    """Stream `index` as a NumPy generator, for code that draws in Python."""
    return np.random.default_rng(np.random.SeedSequence(key.tolist(), spawn_key=(index,)))
