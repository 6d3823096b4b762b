"""What a DIVA can do once it is fitted: classify, draw, export and save."""

from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from pyro.poutine.runtime import Message
from sklearn.base import ClassifierMixin
from torch import Tensor

from unbraid.base import arguments
from unbraid.base.arguments import by_id
from unbraid.base.estimator import Estimator
from unbraid.base.export import Collector, selection
from unbraid.base.inputs import Inputs
from unbraid.base.types import (
    Columns,
    Generated,
    ItemsLike,
    LabelsLike,
    RandomState,
    Selection,
)
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError, warn
from unbraid.data.items import Items, as_items
from unbraid.data.labels.codes import Words
from unbraid.data.preprocessing import Rows
from unbraid.diva import export
from unbraid.diva.labels import accuracy, as_vector, known_classes
from unbraid.diva.spec import DIVASpec
from unbraid.diva.training_sites import TrainingSites, chunks, from_tensors, read, tensors_of
from unbraid.diva.views import Domains
from unbraid.guides import DIVAGuide
from unbraid.inference import draws
from unbraid.inference.evidence import log_prior
from unbraid.inference.svi.checkpoints import section
from unbraid.models import DomainPopulation
from unbraid.networks.assembly import named_by
from unbraid.saving import storage

Label = Hashable | LabelsLike | None  # one for all rows, or one for each
WITHOUT_SITE = "This model was adapted to a site, which DIVA.load leaves out."


class TooOld(InputError, AttributeError):
    """A model from an earlier release lacks what was asked for."""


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


class FittedDIVA(ClassifierMixin, Estimator):
    """The methods of `DIVA` that read a fit and do not change it."""

    _spec_type = DIVASpec
    _training: tuple[Items, np.ndarray, np.ndarray]
    _sites: TrainingSites | None = None
    spec_: DIVASpec
    classes_: np.ndarray
    domains_: np.ndarray
    held_out_: np.ndarray
    unlabelled: Words
    validation_score_: float | None

    def _posteriors(self, x: Tensor) -> dict[str, Message]:
        return draws.sites(self.guide_.latents, x)

    def _log_prior(self, z: dict[str, Tensor], **columns: Tensor) -> Tensor:
        """The classes are weighted by their prior, and the fitted domains equally."""
        y = torch.arange(len(self.classes_), device=self.device_)[:, None, None]
        latents, log_p_y = self.model_.latents, self.model_.prior_class().log_prob(y)
        by_domain = [
            (log_p_y + log_prior(latents, z, d=d, y=y, **named_by(latents, columns))).logsumexp(0)
            for d in torch.arange(len(self.domains_), device=self.device_)[:, None].expand(
                -1, z["z_y"].shape[1]
            )
        ]
        return torch.stack(by_domain).logsumexp(0) - np.log(len(by_domain))

    def _class_logits(self, x: Tensor) -> dict[str, Tensor]:
        if type(self.guide_).latents is DIVAGuide.latents:  # the other two encoders can be spared
            z_y = draws.mean(self.guide_.encoder_y(x))
        else:
            z_y = draws.AtMeans()(self.guide_.latents)(x)["z_y"]
        return {"y": self.guide_.classifier_y(z_y).logits, "z_y": z_y}

    def rows(self, X: ItemsLike) -> Rows:
        """Items as the networks read them.

        Args:
            X: The items.

        Returns:
            Their preprocessed rows, which are made as they are indexed.
        """
        self._check_fitted()
        return self._rows(X)

    def network(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Run the class encoder and the classifier, without calibration.

        Args:
            x: Some of `rows(X)`, on the CPU.

        Returns:
            log q(y | z_y) at the mean of `z_y`, and that mean, on the CPU.
        """
        found = self._map(self._class_logits, x.numpy())
        return torch.from_numpy(found["y"]), torch.from_numpy(found["z_y"])

    @property
    def training_sites_(self) -> TrainingSites:
        """What `fit` kept of the training sites: the priors of `adapt`, and the temperature."""
        self._check_fitted()
        if self._sites is None:
            raise TooOld(
                "This model was saved before version 0.3, so it holds no summary of its training sites. "
                "Fit it again, or keep its weights with set_params(warm_start=True, max_steps=0).fit(...)."
            )
        return self._sites

    def _classify(self, X: ItemsLike) -> tuple[np.ndarray, np.ndarray]:
        """The class probabilities and the familiarity, which is 1 where the model cannot judge it."""
        log_probs = []
        familiarity = []
        for _, x in chunks(self.rows(X)):
            logits, features = read(self.network, x)
            if self._sites is None:
                log_probs.append(logits)
                familiarity.append(torch.ones(len(x)))
            else:
                reference = self._sites.reference
                log_probs.append(self._sites.log_probs(logits, features))
                familiarity.append(reference.familiarity(reference.standardised(features)))
        return torch.cat(log_probs).double().softmax(1).numpy(), torch.cat(familiarity).double().numpy()

    def predict_proba(self, X: ItemsLike) -> np.ndarray:
        """The probability of each class: q(y | z_y) at the mean of `z_y`, calibrated if the fit was.

        Args:
            X: Items of any domain.

        Returns:
            A row for each item, and a column for each of `classes_`.
        """
        return self._classify(X)[0]

    def predict(self, X: ItemsLike) -> np.ndarray:
        """The likeliest class. It warns if most of the items are unlike the training rows.

        Args:
            X: Items of any domain.

        Returns:
            One of `classes_` for each item.
        """
        chances, familiarity = self._classify(X)
        warn_if_unfamiliar(familiarity)
        return self.classes_[chances.argmax(1)]

    def familiarity(self, X: ItemsLike) -> np.ndarray:
        """How much each item looks like the training rows.

        Args:
            X: Items of any domain.

        Returns:
            For each item, the share of held-out training rows that look stranger. About one in twenty
            rows of the training sites gets less than 0.05, and so does nearly all noise in a table.

        Example:
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> diva = unbraid.DIVA(max_steps=30, random_state=0, progress=False).fit(X[::2], y[::2])
            >>> diva.familiarity(X[:2, ::-1]) < 0.05  # with the columns in the wrong order
            array([ True,  True])
        """
        reference = self.training_sites_.reference
        features = (read(self.network, x)[1] for _, x in chunks(self.rows(X)))
        shares = [reference.familiarity(reference.standardised(part)) for part in features]
        return torch.cat(shares).double().numpy()

    def features(self, X: ItemsLike) -> np.ndarray:
        """The backbone's own features, before any scaling and before DIVA's encoders.

        Args:
            X: Images or texts.

        Returns:
            A row for each item.
        """
        self._check_fitted()
        pretrained = self._known_inputs().pretrained
        if pretrained is None:
            raise InputError("This model has no backbone, so it has no features. encode gives its latents.")
        return pretrained.features(as_items(X), self.device_)

    def score(
        self, X: ItemsLike, y: LabelsLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The accuracy.

        Args:
            X, y: Items and their classes. Rows without a label do not count.
            sample_weight: A weight for each row.

        Returns:
            The share of the labelled rows that get their class.
        """
        self._check_fitted()
        return accuracy(self.predict_proba, X, y, sample_weight, self.classes_, self.unlabelled)

    def _indices(self, name: str, values: Label, vocabulary: np.ndarray, n: int) -> Tensor:
        """Positions in `vocabulary` of one value for all `n` rows, or of one value for each."""
        if isinstance(values, np.ndarray | pd.Series | Tensor):
            values = values.tolist()
        values = list(values) if isinstance(values, list | range) else [values] * n
        if len(values) != n:
            raise InputError(f"{name} has {len(values)} values for {n} rows. Give one value, or one per row.")
        return to_device(arguments.positions_in(name, values, vocabulary.tolist()), self.device_)

    def sample(
        self,
        n: int = 1,
        *,
        y: Label = None,
        domain: Label = None,
        extra: Columns | None = None,
        noise: bool = False,
        random_state: RandomState = None,
    ) -> Generated:
        """Generate `n` items from the priors, of the class and domain given or of random ones.

        The result is the likelihood's mean, or with `noise` a draw from it. `extra` holds `n` entries of
        the further columns that the model's priors read.
        """
        self._check_fitted()
        n = arguments.whole("n", n)
        columns = self._tensors(self._extras.arrays(extra, n, required=False), slice(None))

        def prior() -> dict[str, Tensor]:
            d = torch.randint(len(self.domains_), (n,), device=self.device_)
            classes = self.model_.prior_class().sample((n,))
            d = d if domain is None else self._indices("domain", domain, self.domains_, n)
            classes = classes if y is None else self._indices("y", y, self.classes_, n)
            return self.model_.latents(d, classes, **named_by(self.model_.latents, columns))

        return self._sample(n, prior, noise, random_state)

    def swap(self, X: ItemsLike, *, y: Label = None, domain: Label = None) -> Generated:
        """Redraw `X` as another class, in another domain, or both, from the means of their priors."""
        latents: dict[str, np.ndarray | Tensor] = dict(self.encode(X))
        n = len(latents["z_y"])
        with self._reading():
            if y is not None:
                latents["z_y"] = draws.mean(self.model_.prior_y(self._indices("y", y, self.classes_, n)))
            if domain is not None:
                latents["z_d"] = draws.mean(
                    self.model_.prior_d(self._indices("domain", domain, self.domains_, n))
                )
        return self.decode(latents)

    @property
    def population_(self) -> Domains:
        """The learned population of domains, with `effects()` and `imagine(X, domains)` to look at it."""
        self._check_fitted()
        if not isinstance(population := getattr(self.guide_, "population", None), DomainPopulation):
            raise AttributeError("Only objective='default' learns a population of domains.")
        names = self.domains_.tolist(), self.classes_.tolist()
        return Domains(population, self._known_inputs().preprocessor, *names)

    def batch(
        self,
        X: ItemsLike,
        y: LabelsLike | None = None,
        domains: LabelsLike | None = None,
        *,
        extra: Columns | None = None,
    ) -> dict[str, Tensor | float]:
        """Keywords for calling `model_` and `guide_` on this data, as in `svi.step(**batch)`."""
        self._check_fitted()
        items = as_items(X)
        rows = self._rows(items)
        n = len(rows)
        if domains is None and len(self.domains_) > 1:
            raise InputError("The model needs each row's domain. Pass domains=.")
        domains = self.domains_[0] if domains is None else by_id(domains, X, items.ids, "domains")
        batch = {
            "x": to_device(rows[:], self.device_),
            "d": self._indices("domains", domains, self.domains_, n),
        }
        if y is not None:
            classes = known_classes(by_id(y, X, items.ids, "y"), n, self.classes_, self.unlabelled)
            batch["y"] = to_device(classes, self.device_)
            if (classes < 0).any():
                batch["labelled"] = batch["y"] >= 0
        return batch | self._tensors(self._extra(extra, X, items.ids), slice(None)) | self.weights_

    def to_arviz(
        self,
        draws: int = 1000,
        *,
        X: ItemsLike | None = None,
        var_names: Sequence[str] | None = None,
        rows: Selection = None,
        random_state: RandomState = 0,
    ) -> object:
        """Draws of the latents and of `y` from the guide, in the installed ArviZ's own container.

        They are for the training items or for `X`, which a loaded model needs. `var_names` and
        `rows` (ids or positions) limit them.
        """
        self._check_fitted()
        if X is None and not hasattr(self, "_training"):
            raise InputError("A saved model does not hold its training items. Pass them, or others, as X=.")
        items, y, d = self._training if X is None else (as_items(X), None, None)
        shown = selection("rows", rows, items.ids, len(items))
        x, out = self._rows(items), Collector(draws, var_names)
        with self._reading(random_state):
            chunks = np.array_split(shown, -(-len(shown) // 256))
            sites = [self._posteriors(to_device(x[chunk], self.device_)) for chunk in chunks]
            posteriors = [{name: site["fn"] for name, site in chunk.items()} for chunk in sites]
            export.collect(out, posteriors, self.guide_.classifier_y, len(shown))
        classes, domains = (np.array(list(map(str, names))) for names in (self.classes_, self.domains_))
        if y is not None and d is not None:
            out.groups["observed_data"] = {"label": np.append(classes, "")[y[shown]]}
            out.groups["constant_data"] = {"domain": domains[d[shown]]}
        return out.container({"item": np.array(items.ids)[shown], "class": classes}, "DIVA")

    def __getstate__(self) -> dict:
        return {name: value for name, value in super().__getstate__().items() if name != "_training"}

    def _restore(self, header: dict, tensors: dict[str, Tensor], inputs: Inputs | None) -> Self:
        if header.get("adapted"):
            warn(f"{WITHOUT_SITE} To keep it, open the folder with unbraid.load.")
        return super()._restore(header, tensors, inputs)

    def _state(self) -> tuple[dict, dict[str, np.ndarray]]:
        names = {
            "classes": storage.labels_to_json(self.classes_),
            "domains": storage.labels_to_json(self.domains_),
        }
        arrays = {name: tensor.numpy() for name, tensor in tensors_of(self._sites, "sites.").items()}
        return names | {"validation_score": self.validation_score_}, arrays | {"held_out": self.held_out_}

    def _set_state(self, values: dict, arrays: dict[str, np.ndarray]) -> None:
        self.classes_, self.domains_ = (
            as_vector(storage.from_json(values[k])) for k in ("classes", "domains")
        )
        self.validation_score_, self.held_out_ = values["validation_score"], arrays["held_out"]
        if saved := section(arrays, "sites."):
            self._sites = from_tensors(TrainingSites, {k: torch.from_numpy(v) for k, v in saved.items()})
