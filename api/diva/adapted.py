"""A DIVA that has met one new site."""

import tempfile
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from unbraid.analysis.containers import Container, to_container
from unbraid.base import arguments
from unbraid.base.inputs import Inputs
from unbraid.base.types import Folder, ItemsLike, LabelsLike, RandomState
from unbraid.data.errors import warn
from unbraid.data.labels.codes import Words
from unbraid.data.preprocessing import Rows
from unbraid.diva.labels import accuracy
from unbraid.diva.spec import DIVASpec
from unbraid.inference import seeded
from unbraid.inference.sites.new_site import SitePosterior
from unbraid.inference.sites.rows import chunks
from unbraid.inference.sites.training_sites import TrainingSites
from unbraid.models.diva.population import image_summary
from unbraid.saving import storage
from unbraid.saving.records import tensors_of


class FittedDIVA(Protocol):
    """What a site's classifier needs of the `DIVA` that was adapted."""

    classes_: np.ndarray
    inputs_: Inputs | None
    spec_: DIVASpec
    unlabelled: Words

    @property
    def training_sites_(self) -> TrainingSites: ...
    def rows(self, X: ItemsLike) -> Rows: ...
    def network(self, x: Tensor) -> tuple[Tensor, Tensor]: ...
    def familiarity(self, X: ItemsLike) -> np.ndarray: ...
    def save(self, folder: Folder) -> None: ...


class AdaptedDIVA:
    """A classifier for the rows of one site. `DIVA.adapt` makes it, and `unbraid.load` opens a saved one.

    It also classifies rows of that site that `adapt` did not see.

    Attributes:
        diva: A copy of the model that was adapted.
        site: The posterior of the site's latents.
        classes_: The classes, in the order of the columns of `predict_proba`.
    """

    def __init__(self, diva: FittedDIVA, site: SitePosterior) -> None:
        self.diva = diva
        self.site = site
        self.classes_ = diva.classes_

    def __repr__(self) -> str:
        return f"<AdaptedDIVA: a site of {int(self.site.n_rows):,} rows, unusualness {self.unusualness_:.1f}>"

    def predict_proba(self, X: ItemsLike) -> np.ndarray:
        """The probability of each class.

        Args:
            X: Items of this site.

        Returns:
            A row for each item, and a column for each of `classes_`.
        """
        sites = self.diva.training_sites_
        parts = [self.site.chances(sites, self.diva.network, x) for _, x in chunks(self.diva.rows(X))]
        chances = torch.cat(parts).double().numpy()
        return chances / chances.sum(1, keepdims=True)

    def predict(self, X: ItemsLike) -> np.ndarray:
        """The likeliest class. It warns if most items are unlike the training rows, their site apart.

        Args:
            X: Items of this site.

        Returns:
            One of `classes_` for each item.
        """
        return self.classes_[checked_chances(self, self.diva.rows(X)).argmax(1)]

    def score(
        self, X: ItemsLike, y: LabelsLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The accuracy. Leave out any rows whose labels `adapt` was given.

        Args:
            X, y: Items of this site and their classes. Rows without a label do not count.
            sample_weight: A weight for each row.

        Returns:
            The share of the labelled rows that get their class.
        """
        return accuracy(self.predict_proba, X, y, sample_weight, self.classes_, self.diva.unlabelled)

    def class_mix(self, level: float = 0.9) -> pd.DataFrame:
        """The share of each class in the site. It is wide where a shift could pass for another mix.

        Args:
            level: The probability that each interval holds.

        Returns:
            A row for each class, with the posterior mean `share`, the interval's ends `low` and `high`,
            and the mean share in the `training` sites.
        """
        draws = self.site.mix.double().numpy()
        tail = (1 - arguments.fraction("level", level)) / 2
        low, high = np.quantile(draws, [tail, 1 - tail], axis=0)
        usual = self.diva.training_sites_.prior.mix.usual.double().numpy()
        columns = {"share": draws.mean(0), "low": low, "high": high, "training": usual}
        return pd.DataFrame(columns, pd.Index(self.classes_, name="class"))

    def effects(self) -> pd.DataFrame:
        """What the site does to a row of the average training site.

        Returns:
            For a table or a backbone, a row for each feature with its `shift` in standard deviations and
            its `scale`. For pixels, one row with the columns of `DIVA.population_.effects()`.
        """
        site = self.site
        if site.effect is not None:
            summary = self._image_summary(site.effect.mean[None])
            return pd.DataFrame({name: values.numpy() for name, values in summary.items()}, ["new site"])
        columns = {"shift": site.shift.mean.numpy(), "scale": site.log_scale.mean.exp().numpy()}
        return pd.DataFrame(columns, pd.Index(self._feature_names(), name="feature"))

    @property
    def unusualness_(self) -> float:
        """The size of the site's effect over the size that the training sites led one to expect.

        It is the larger of two such ratios: of the shifts, and of a table's scales or an image's warp.
        Up to about 1, the site is like them. Above 2, it lies well outside them.
        """
        return self.site.unusualness(self.diva.training_sites_)

    def to_arviz(self, draws: int = 1000, *, random_state: RandomState = 0) -> Container:
        """Draws of the site's latents from their posterior.

        Args:
            draws: How many.
            random_state: Fixes the draws.

        Returns:
            The installed ArviZ's own container, with `mix`, `shift`, `log_scale` and `class_shift`. For
            pixels it also has each column of `effects()`.
        """
        with seeded(torch.device("cpu"), arguments.seed_from(random_state)):
            found = self.site.draws(self.diva.training_sites_, arguments.whole("draws", draws))
        if "effect" in found:
            found |= self._image_summary(found.pop("effect"))
        dims = {"mix": ["class"], "shift": ["feature"], "log_scale": ["feature"]}
        dims["class_shift"] = ["class", "direction"]
        coords = {"class": list(map(str, self.classes_)), "feature": self._feature_names()}
        posterior = {name: values.numpy() for name, values in found.items()}
        return to_container({"posterior": posterior}, dims, coords, {"model": "AdaptedDIVA"})

    def save(self, folder: Folder) -> None:
        """Write the model and the site, for `unbraid.load`.

        Args:
            folder: Where to. A model that was saved there is replaced.
        """
        with tempfile.TemporaryDirectory() as draft:
            self.diva.save(draft)
            header, tensors = storage.read(Path(draft))
        del header["tensors"]
        storage.write(Path(folder), header | {"adapted": True}, tensors | tensors_of(self.site, "site."))

    def _image_summary(self, effects: Tensor) -> dict[str, Tensor]:
        _, height, width = self.diva.spec_.shape
        return image_summary(effects, width / height)

    def _feature_names(self) -> list[str]:
        inputs = self.diva.inputs_
        names = inputs.preprocessor.feature_names if inputs else []
        return names or [str(index) for index in range(len(self.site.shift.mean))]


def checked_chances(adapted: AdaptedDIVA, rows: Rows) -> np.ndarray:
    """The class probabilities, with a warning if the site does not explain what is strange in the rows."""
    sites = adapted.diva.training_sites_
    chances = []
    familiarity = []
    for _, x in chunks(rows):
        chances.append(adapted.site.chances(sites, adapted.diva.network, x))
        familiarity.append(adapted.site.familiarity(sites, adapted.diva.network, x, chances[-1]))
    warn_if_unfamiliar(torch.cat(familiarity).numpy(), adapted=True)
    return torch.cat(chances).numpy()


def warn_if_unfamiliar(familiarity: np.ndarray, adapted: bool = False) -> None:
    """Warn if most rows have a `familiarity` under 0.05, and they are too many for chance."""
    strange = int((familiarity < 0.05).sum())
    if strange >= 5 and strange > len(familiarity) / 2:
        warn(
            f"{strange:,} of the {len(familiarity):,} items look unlike the training rows, so their classes "
            "may be wrong. Check their columns and units.",
            "Removing their site's effect does not make them familiar."
            if adapted
            else "If they come from a new site, adapt to it.",
        )
