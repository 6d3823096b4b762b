"""Users' tables and images, benchmark sets, noise simulators and batches."""

import importlib
from typing import TYPE_CHECKING, Any

from unbraid.data.errors import InputError, InputWarning

if TYPE_CHECKING:
    from unbraid.data.ids import match_ids
    from unbraid.data.items import Items, as_items, read_items
    from unbraid.data.labels.reader import Labels, encode_domains, encode_labels, read_labels
    from unbraid.data.preprocessing import Preprocessor
    from unbraid.data.tables.table import Table, parse_numbers, read_table
    from unbraid.data.tables.writing import write_csv
    from unbraid.data.votes.comparisons import Comparisons
    from unbraid.data.votes.grades import comparisons_from_grades
    from unbraid.data.votes.reader import read_comparisons
    from unbraid.data.votes.resolved import Votes, resolve_votes

# Loaded on first use, so that importing InputError does not import pandas.
_EXPORTS = {
    "votes.reader": ("read_comparisons",),
    "votes.comparisons": ("Comparisons",),
    "votes.grades": ("comparisons_from_grades",),
    "ids": ("match_ids",),
    "items": ("Items", "as_items", "read_items"),
    "labels.reader": ("Labels", "encode_domains", "encode_labels", "read_labels"),
    "preprocessing": ("Preprocessor",),
    "tables.table": ("Table", "parse_numbers", "read_table"),
    "votes.resolved": ("Votes", "resolve_votes"),
    "tables.writing": ("write_csv",),
}
_SUBMODULES = ("batches", "benchmarks", "noise")

__all__ = [
    "Comparisons",
    "InputError",
    "InputWarning",
    "Items",
    "Labels",
    "Preprocessor",
    "Table",
    "Votes",
    "as_items",
    "comparisons_from_grades",
    "encode_domains",
    "encode_labels",
    "match_ids",
    "parse_numbers",
    "read_comparisons",
    "read_items",
    "read_labels",
    "read_table",
    "resolve_votes",
    "write_csv",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
