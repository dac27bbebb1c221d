"""Monte Carlo studies: many replicates of an experiment, over a grid of settings."""

from estimand.simulation.running import simulate
from estimand.simulation.study import Failure, Study

__all__ = ["Failure", "Study", "simulate"]
