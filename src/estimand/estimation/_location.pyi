from estimand._core.typing import Floats

def huber(
    x: Floats, median: Floats, threshold: Floats, location: Floats, variance: Floats, slope: Floats
) -> None: ...
