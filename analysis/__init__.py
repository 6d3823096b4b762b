"""Metrics, ArviZ export, plots and the report: arrays and tables in, no training."""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unbraid.analysis.image_plots import plot_image_grid
    from unbraid.analysis.metrics import (
        agreement,
        calibration_error,
        interval_coverage,
        knn_r2,
        mig,
        more_votes_needed,
        pair_error,
        probe,
    )
    from unbraid.analysis.ranking_plots import plot_annotators, plot_factor, plot_ranking
    from unbraid.analysis.training_plots import plot_history, plot_latents
    from unbraid.analysis.trust_plots import plot_calibration, plot_p_wrong, plot_predictive_check, plot_trust

# Modules are imported on first use, so that a metric does not wait for matplotlib.
_MODULES = {
    "image_plots": "plot_image_grid",
    "metrics": "agreement calibration_error interval_coverage knn_r2 mig more_votes_needed pair_error probe",
    "ranking_plots": "plot_annotators plot_factor plot_ranking",
    "training_plots": "plot_history plot_latents",
    "trust_plots": "plot_calibration plot_p_wrong plot_predictive_check plot_trust",
}
__all__ = sorted(name for names in _MODULES.values() for name in names.split())


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name == module or name in names.split():
            home = import_module(f"{__name__}.{module}")
            return home if name == module else getattr(home, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
