"""Names for the things that users may pass to an estimator."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import Dataset

from unbraid.data.items import Items
from unbraid.data.votes.sets import Comparisons

Folder: TypeAlias = str | os.PathLike[str]
Device: TypeAlias = str | torch.device
RandomState: TypeAlias = int | np.random.RandomState | np.random.Generator | None

#: `X`: images or features in memory, a table whose index holds the ids, or a path to read them from.
ItemsLike: TypeAlias = ArrayLike | Tensor | pd.DataFrame | Folder | Items | Dataset
#: Votes: `(winner, loser)` positions, a table of ids, or a path to read them from.
ComparisonsLike: TypeAlias = ArrayLike | Tensor | pd.DataFrame | Folder | Comparisons
#: One class or domain for each row.
LabelsLike: TypeAlias = ArrayLike | Tensor | pd.Series | pd.DataFrame | Sequence[Hashable]
#: Some items or votes: ids, positions, a mask or a slice. None means all.
Selection: TypeAlias = ArrayLike | slice | None
#: Further columns of numbers by name, with one entry for each row.
Columns: TypeAlias = Mapping[str, ArrayLike] | pd.DataFrame
#: Items in the form of the `X` of `fit`.
Generated: TypeAlias = np.ndarray | pd.DataFrame

Augment: TypeAlias = (
    bool | str | Callable[[Tensor], Tensor] | Sequence[str | Callable[[Tensor], Tensor]] | None
)
#: A module or function that takes the place of a prior, a likelihood, a network or a trust component.
Part: TypeAlias = Callable[..., object]
Parts: TypeAlias = Mapping[str, Part]
