"""A fitted population of domains, as a user sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from unbraid.base import arguments
from unbraid.base.types import Generated, ItemsLike, LabelsLike, RandomState
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.preprocessing import Preprocessor
from unbraid.inference import seeded
from unbraid.models import DomainPopulation
from unbraid.models.diva.population import ImagePopulation


@dataclass(frozen=True)
class Domains:
    """A fitted population of domains, in the user's names and units. `DIVA.population_` is one."""

    population: DomainPopulation
    preprocessor: Preprocessor
    domains: Sequence[object]
    classes: Sequence[object]

    def effects(self) -> pd.DataFrame:
        """What each training domain does to a row of the average domain.

        For images there is a row for each domain: its turn in degrees counter-clockwise, its zoom, stretch
        and shear, its shift as a share of the side, and each channel's gain and offset. For tables there is
        a row for each domain and class, with the shift of each feature in standard deviations.
        """
        if isinstance(self.population, ImagePopulation):
            columns = {name: values.cpu().numpy() for name, values in self.population.summary().items()}
            return pd.DataFrame(columns, pd.Index(self.domains, name="domain"))
        index = pd.MultiIndex.from_product([self.domains, self.classes], names=["domain", "class"])
        shifts = self.population.effects[:, :-1].flatten(0, 1).cpu().numpy()
        return pd.DataFrame(shifts, index, self.preprocessor.feature_names)

    def imagine(
        self,
        X: ItemsLike,
        domains: LabelsLike,
        y: LabelsLike | None = None,
        random_state: RandomState = None,
    ) -> Generated:
        """The items `X`, moved from their training `domains` into one new domain drawn from the population.

        `domains` and `y` have a name for each item. With `y`, a table's rows get their class's own shift.
        With a backbone, `X` is features, such as those that `decode` returns.
        """
        rows, device = self.preprocessor.transform(X), self.population.effects.device

        def codes(name: str, values: LabelsLike, names: Sequence[object]) -> torch.Tensor:
            if np.asarray(values).shape != (len(rows),):
                raise InputError(f"{name} needs one value for each of the {len(rows):,} items of X.")
            return to_device(arguments.positions_in(name, pd.Series(values), list(names)), device)

        d = codes("domains", domains, self.domains)
        groups = None if y is None else codes("y", y, self.classes)
        with seeded(device, arguments.seed_from(random_state)):
            target = self.population.imagine(1).expand(len(rows), -1)
        moved = self.population.move(to_device(rows[:], device), d, groups, target)
        return self.preprocessor.inverse(moved.cpu().numpy())
