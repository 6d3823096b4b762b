"""Scores from noisy comparisons (ROVAE) and classifiers for unseen domains (DIVA), in Pyro."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unbraid.base.comparison import compare_models
    from unbraid.base.painter import Painter
    from unbraid.base.pyro_estimator import PyroEstimator
    from unbraid.data.errors import InputError, InputWarning
    from unbraid.diva.adapted import AdaptedDIVA
    from unbraid.diva.cross_validation import leave_domains_out
    from unbraid.diva.estimator import DIVA
    from unbraid.diva.plain import PlainClassifier
    from unbraid.inference.ranking.diagnostics import CollapseWarning, ConvergenceWarning
    from unbraid.rovae.ballot import Ballot
    from unbraid.rovae.cross_validation import cross_validate_votes
    from unbraid.rovae.estimator import ROVAE
    from unbraid.saving.loading import load

__all__ = [
    "DIVA",
    "ROVAE",
    "AdaptedDIVA",
    "Ballot",
    "CollapseWarning",
    "ConvergenceWarning",
    "InputError",
    "InputWarning",
    "Painter",
    "PlainClassifier",
    "PyroEstimator",
    "compare_models",
    "cross_validate_votes",
    "leave_domains_out",
    "load",
]

# Everything is imported on first use, so that `unbraid --help` does not wait for torch.
_HOMES = {
    "AdaptedDIVA": "diva.adapted",
    "Ballot": "rovae.ballot",
    "CollapseWarning": "inference.ranking.diagnostics",
    "ConvergenceWarning": "inference.ranking.diagnostics",
    "DIVA": "diva.estimator",
    "InputError": "data.errors",
    "InputWarning": "data.errors",
    "Painter": "base.painter",
    "PlainClassifier": "diva.plain",
    "PyroEstimator": "base.pyro_estimator",
    "ROVAE": "rovae.estimator",
    "compare_models": "base.comparison",
    "cross_validate_votes": "rovae.cross_validation",
    "leave_domains_out": "diva.cross_validation",
    "load": "saving.loading",
}
_FOLDERS = ("analysis", "data", "experiments", "guides", "inference", "models", "networks")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"unbraid.{_HOMES[name]}"), name)
    if name in _FOLDERS:
        return import_module(f"unbraid.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("unbraid")
    raise AttributeError(f"module 'unbraid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_FOLDERS, "__version__"])
