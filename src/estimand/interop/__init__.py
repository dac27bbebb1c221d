"""Estimators for scikit-learn's pipelines and searches. They need the ``sklearn`` extra."""

from importlib import import_module
from typing import TYPE_CHECKING

from estimand._core.extras import require

if TYPE_CHECKING:
    from estimand.interop.additive import SplineRegressor
    from estimand.interop.linear import GLMClassifier, GLMRegressor, QuantileRegressor

__all__ = ["GLMClassifier", "GLMRegressor", "QuantileRegressor", "SplineRegressor"]

if not TYPE_CHECKING:
    # The classes load on first use, so that the package itself imports without the extra.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        require("sklearn", "sklearn")
        module = "additive" if name == "SplineRegressor" else "linear"
        return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return __all__
