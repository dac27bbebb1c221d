from functools import partial

from scipy import stats

from estimand import families

from battery import Call, Units, location, spread


def mean_and(power):
    def back(numbers, scale, shift):
        return (numbers - [shift, 0]) / [scale, scale**power]

    return Units((0,), back)


def estimating(model, *units):
    return Call(type(model), run=model.mle, units=units, signature=model.mle)


NORMAL, LOGISTIC = families.Normal(), families.ScipyModel(stats.logistic)

CALLS = [
    estimating(families.Poisson()),
    estimating(families.Gaussian(), location(0)),
    estimating(families.Gamma(), spread(0, shifts=False)),
    estimating(families.Volatility(), spread(0, power=2, shifts=False)),
    estimating(families.Uniform(), spread(0, shifts=False)),
    estimating(NORMAL, mean_and(2)),
    estimating(families.Laplace(), mean_and(1)),
    Call(
        families.SufficientStatistic,
        lambda statistic: statistic.log_likelihood((30, 200)),
        NORMAL.sufficient_statistic,
        signature=NORMAL.sufficient_statistic,
    ),
    Call(families.ScipyModel, run=partial(LOGISTIC.score, theta=(30, 9)), variant="score"),
    Call(
        families.ScipyModel,
        run=partial(LOGISTIC.observed_information, theta=(30, 9), method="outer"),
        variant="information",
    ),
]
# They take names, laws and functions.
WITHOUT_DATA = [
    "as_family",
    "as_link",
    "as_model",
    "chi2_divergence",
    "entropy",
    "hellinger_distance",
    "hellinger_rate",
    "kl_divergence",
    "kolmogorov_distance",
    "maximum_entropy",
    "tilt",
]
