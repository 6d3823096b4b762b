"""One reader for a table of votes that may hold pairs or choices among several."""

import inspect
import os
from typing import TypeVar

import pandas as pd

from unbraid.data.containers import as_pandas
from unbraid.data.errors import Argument, InputError
from unbraid.data.tables.table import Dialect, Table, TableSource
from unbraid.data.votes.choice_reader import read_choices
from unbraid.data.votes.choices import Choices
from unbraid.data.votes.columns import NotPairs
from unbraid.data.votes.comparisons import Comparisons
from unbraid.data.votes.reader import read_comparisons

Given = TypeVar("Given")


def as_votes(given: Given) -> Given | Comparisons | Choices:
    """The votes in a file or in any library's data frame. Anything else is returned as it is."""
    source = as_pandas(given)
    return read_votes(source) if isinstance(source, str | os.PathLike | pd.DataFrame | Table) else given


def read_votes(source: TableSource, **options: object) -> Comparisons | Choices:
    """Read pairs, or choices if the options or the headers are those of choices.

    Args:
        source: Anything that `read_table` reads.
        options: Those of `read_comparisons`, or those of `read_choices`.

    Returns:
        The result of that reader.
    """
    given: dict = {name: value for name, value in options.items() if value is not None}
    of_pairs = inspect.signature(read_comparisons).parameters
    of_choices = inspect.signature(read_choices).parameters
    for_pairs = [name for name in given if name not in of_choices and name not in Dialect.__annotations__]
    for_choices = [name for name in given if name in of_choices and name not in of_pairs]
    if for_pairs and for_choices:
        raise InputError(
            Argument(for_pairs[0]),
            "is for pairs, and",
            Argument(for_choices[0]),
            "is for choices among several. Leave one of them out.",
        )
    if not for_choices:
        try:
            return read_comparisons(source, **given)
        except NotPairs:
            if for_pairs:
                raise
    return read_choices(source, **given)
