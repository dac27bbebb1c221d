"""What every subject shares: checks, threads, random streams, vector maths and results."""

from estimand._core import simd

simd.install_finder()
