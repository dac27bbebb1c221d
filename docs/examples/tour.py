"""A tour of estimand on two public data sets that statsmodels ships.

The RAND Health Insurance Experiment counted doctor visits under randomly assigned insurance plans.
The Mauna Loa record (Keeling and Whorf) gives weekly atmospheric CO2 from 1958 to 2001.
"""

import numpy as np
import scipy.stats
from matplotlib.figure import Figure
from statsmodels.datasets import co2, randhie

import estimand as es

rand = randhie.load_pandas().data
visits = rand["mdvis"]
predictors = rand[["lncoins", "idp", "physlm", "disea", "hlthp"]]
figure = Figure(figsize=(11, 7.5), layout="constrained")
(ecdf_axes, spline_axes), (posterior_axes, bootstrap_axes) = figure.subplots(2, 2)

print("1. Doctor visits in a year: quantiles and the empirical distribution\n")
levels = [0.25, 0.5, 0.75, 0.99]
for level, value in zip(levels, es.quantile(visits, levels), strict=True):
    print(f"   {level:4.0%} of {len(visits):,} person-years had at most {value:.0f} visits")
for label, rows in {"free care": rand["lncoins"] == 0, "co-payment": rand["lncoins"] > 0}.items():
    F = es.ecdf(visits[rows])
    low, high = F.confidence_band(0)
    print(f"   no visit at all, {label}: {F(0):.1%} (95% band {low:.1%} to {high:.1%})")
    es.plot(F, ecdf_axes, label=label)
ecdf_axes.set(xlim=(-0.5, 15), xlabel="visits")

print("\n2. Regression of visits on insurance and health\n")
print(es.glm(predictors, visits, family="quasipoisson").summary())

print("\n3. Atmospheric CO2: smoothing splines\n")
record = co2.load_pandas().data["co2"].dropna()
years = record.index.year + (record.index.day_of_year - 1) / 365.25
seasons = es.smoothing_spline(years, record)
trend = es.smoothing_spline(years, record, lam=1000)
print(f"   chosen by GCV: {seasons}\n   trend alone:   {trend}")
print(f"   the trend rose by {trend(2000) - trend(1960):.1f} ppm from 1960 to 2000")
es.plot(seasons, spline_axes, label="lam by GCV")
es.plot(trend, spline_axes, label="lam = 1000")
spline_axes.set(xlim=(1990, 2002), ylim=(348, 378), xlabel="year", ylabel="CO2 (ppm)")

print("\n4. Posteriors for seeing a doctor at all, among people in poor health\n")
poor = rand[rand["hlthp"] == 1]
seen = poor["mdvis"] > 0
share = es.accept_reject(
    lambda p: scipy.stats.binom.logpmf(seen.sum(), len(seen), p),
    10_000,
    proposal=scipy.stats.uniform(),
    rng=1,
)
print(
    f"   the share, by accept-reject: {share.draws.mean():.3f} +/- {share.draws.std():.3f}, "
    f"with {share.acceptance_rate:.0%} of proposals accepted\n"
)
posterior = es.glm_posterior(poor[["lncoins", "disea"]], seen, family="binomial")
run = es.metropolis_hastings(posterior, rng=1)
print(run.summary())
es.plot(run, posterior_axes, select="lncoins", kind="density")
posterior_axes.set(xlabel="log odds per unit of log coinsurance", title="Posterior, by chain")

print("\n5. Bootstrap intervals for visits (BCa, 95%)\n")
for label, statistic in {
    "variance": np.var,
    "99th percentile": es.resampling.Quantile(0.99),
    "mean": np.mean,
}.items():
    result = es.bootstrap((visits,), statistic, rng=1)
    low, high = result.confidence_interval
    print(f"   {label:16} {result.statistic:7.3f}   from {low:.3f} to {high:.3f}")
es.plot(result, bootstrap_axes).set_xlabel("mean visits")

figure.savefig("tour.png", dpi=110)
print("\nSaved the figure as tour.png")
