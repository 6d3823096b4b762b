"""Users' tables and images, benchmark sets, noise simulators and batches."""

# ruff: noqa: F401
import importlib
from typing import TYPE_CHECKING

from unbraid.data.errors import InputError, InputWarning

if TYPE_CHECKING:
    from unbraid.data.items import Items, as_items, read_items
    from unbraid.data.labels.reader import Labels, read_labels
    from unbraid.data.preprocessing import Preprocessor
    from unbraid.data.tables.writing import write_csv
    from unbraid.data.texts import texts_in
    from unbraid.data.votes.choice_reader import read_choices
    from unbraid.data.votes.grades import comparisons_from_grades
    from unbraid.data.votes.reader import read_comparisons, read_votes
    from unbraid.data.votes.sets import Choices, Comparisons

# Loaded on first use, so that importing InputError does not import pandas.
_EXPORTS = {
    "errors": ("InputError", "InputWarning"),
    "items": ("Items", "as_items", "read_items"),
    "labels.reader": ("Labels", "read_labels"),
    "preprocessing": ("Preprocessor",),
    "tables.writing": ("write_csv",),
    "texts": ("texts_in",),
    "votes.choice_reader": ("read_choices",),
    "votes.grades": ("comparisons_from_grades",),
    "votes.reader": ("read_comparisons", "read_votes"),
    "votes.sets": ("Choices", "Comparisons"),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBMODULES = ("batches", "benchmarks", "noise")
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
