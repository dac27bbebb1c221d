"""Observed and expected events by group, over the risk sets."""

from libc.math cimport pow, sqrt

import numpy as np


def accumulate(
    const double[::1] times, const unsigned short[::1] codes, const double[::1] counts,
    const Py_ssize_t[::1] sizes, double risk_power, double rho, double gamma,
    double[:, ::1] totals, double[:, ::1] cov,
):
    """Times are sorted within strata of these sizes; codes are 2 * group + event; counts may be
    None.

    Add the observed, the expected and their weighted difference to the rows of `totals`, and the
    covariance of the last below the diagonal of `cov`. The weight of a time is
    n_risk ** risk_power * S ** rho * (1 - S) ** gamma, with the pooled curve S just before it.
    """
    cdef Py_ssize_t i, g, h, first = 0, stop, n = 0, stratum = 0, k = cov.shape[0]
    cdef double[::1] at_risk = np.zeros(k)
    cdef bint counted = counts is not None
    cdef double count, deaths, share, spread, total = 0, survival = 1, weight
    with nogil:
        while first < times.shape[0]:
            if first == n:
                n, stratum, survival = n + sizes[stratum], stratum + 1, 1
                for i in range(first, n):
                    count = counts[i] if counted else 1
                    at_risk[codes[i] >> 1] += count
                    total += count
            stop, deaths = first, 0
            while stop < n and times[stop] == times[first]:
                deaths += (codes[stop] & 1) * (counts[stop] if counted else 1)
                stop += 1
            weight = total if risk_power == 1 else sqrt(total) if risk_power else 1
            if rho or gamma:
                weight *= pow(survival, rho) * pow(1 - survival, gamma)
            share = deaths / total
            spread = weight * weight * share * (total - deaths) / (total * max(total - 1, 1))
            survival *= 1 - share
            for g in range(k):
                totals[1, g] += share * at_risk[g]
                totals[2, g] -= weight * share * at_risk[g]
                for h in range(g):
                    cov[g, h] -= spread * at_risk[g] * at_risk[h]
            for i in range(first, stop):
                count, g = counts[i] if counted else 1, codes[i] >> 1
                totals[0, g] += (codes[i] & 1) * count
                totals[2, g] += (codes[i] & 1) * count * weight
                at_risk[g] -= count
                total -= count
            first = stop
