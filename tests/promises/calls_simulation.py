"""tests/simulation has the seeds, workers and pickling of a study."""

CALLS = []
WITHOUT_DATA = ["simulate"]
