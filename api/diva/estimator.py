"""The DIVA estimator."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from pyro.infer import ELBO
from pyro.poutine.runtime import Message
from sklearn.base import ClassifierMixin
from torch import Tensor, nn

from unbraid.base import arguments, storage
from unbraid.base.architectures import program
from unbraid.base.arguments import by_id
from unbraid.base.estimator import Estimator, warn_of_groups
from unbraid.base.export import Collector, selection
from unbraid.base.types import (
    Augment,
    Columns,
    Device,
    Folder,
    Generated,
    ItemsLike,
    LabelsLike,
    Parts,
    RandomState,
    Selection,
)
from unbraid.base.warm_starts import still_held_out
from unbraid.data.augment import Shift, augmentations
from unbraid.data.batches import RowBatches, Store, to_device
from unbraid.data.errors import Argument, InputError, warn
from unbraid.data.items import as_items
from unbraid.data.labels.codes import Words, encode_domains, encode_labels
from unbraid.diva import export
from unbraid.diva.labels import ClassPrior, as_vector, class_probs, hold_out, label_codes
from unbraid.diva.paper_architectures import PAPER_MALARIA, PAPER_MNIST
from unbraid.diva.spec import COMPACT, DIVASpec
from unbraid.diva.views import Domains
from unbraid.diva.weights import paper_weights, site_weights
from unbraid.guides import Disturbance, DIVAGuide, SmoothedDIVAGuide
from unbraid.inference import draws, warm_up
from unbraid.inference.evidence import log_prior
from unbraid.models import DIVAModel, DomainPopulation
from unbraid.networks.assembly import named_by

ARCHITECTURES = {"compact": COMPACT, "paper-mnist": PAPER_MNIST, "paper-malaria": PAPER_MALARIA}
BATCH_SIZE = 100
Label = Hashable | LabelsLike | None  # one for all rows, or one for each
_DEFAULTS = {"beta": 1.0, "class_prior": "labelled", "smoothing": 0.0, "validation_fraction": 0.0}


class DIVA(ClassifierMixin, Estimator):
    """A classifier for unseen domains that also learns from unlabelled rows (Ilse et al. 2019).

    Each row is made from three latents: `z_y` for its class, `z_d` for its domain and `z_x` for the rest.
    The class is read from `z_y`. An argument left at None takes the default of the architecture, and
    weights then scale with the size of `x`. `weights_` and `settings_` show what a fit used.

    Args:
        architecture: "compact", "paper-mnist" or "paper-malaria".
        objective: "paper" is Eq. 1 to 5 alone. "default" adds the terms of `site_weights`. It is the
            default, except for the paper's architectures and for a `model` or `guide` with its own `forward`.
        site_weights: Changes to the default objective, where 0 switches a term off. "imagined_y" trains
            the classifier in imagined domains, "consistent_y" on its own confident predictions for
            unlabelled rows, and "weights_y" is a prior on its weights. "z_d", "z_x" and "z_y" multiply
            `beta` for that latent.
        alpha_d, alpha_y: Weights of the domain and class classifiers (Eq. 2).
        gamma: Without `alpha_y`, that is `gamma * rows / labelled rows` (Eq. 5).
        beta: Weight of the KL terms (Eq. 1), reached after `warmup_steps`.
        smoothing: Adds a penalty, not in the paper, on how far q(y | x) moves when each number of `x`
            is nudged by about this much. It gets more out of unlabelled rows, and weighs `gamma`.
        class_prior: p(y) for unlabelled rows: "labelled" (the labelled rows' frequencies),
            "uniform", a dict by class, or a list in the order of `classes_`.
        unlabelled: A value of `y` that means no label, such as "Unknown", or several. Words such as "N/A"
            and "unlabelled" do so anyway, unless this is `[]`.
        latent_dim: Size of each of `z_d`, `z_x` and `z_y`.
        augment: For images: False, "shift", "zoom", "jitter", "mirror", "turn", a function on a
            batch, or a list of these.
        validation_fraction: Share of the labelled rows to hold out, marked in `held_out_`.
        patience: Stop after this many validation checks without a gain, and keep the best weights.
        backbone, backbone_size: A pretrained image encoder, by name or folder, and the side of
            the images it sees. Its frozen features take the place of `x`.
        likelihood: "counts" for a table of counts: a negative binomial with a size factor for each row.
        elbo, num_particles: A Pyro ELBO in place of `TraceEnum_ELBO`, or the draws that this averages over.
        parts: Replacements by name, such as `{"prior_x": my_prior}`.
        model, guide: Subclasses of `DIVAModel` and `DIVAGuide`, or with `smoothing` of `SmoothedDIVAGuide`.
        warm_start: Let `fit` go on from `model_` and `guide_`.
        compile, bfloat16: Run the networks through `torch.compile`, or in bfloat16.
    """

    _spec_type = DIVASpec
    _switched_off: tuple[str, ...] = ()
    spec_: DIVASpec
    classes_: np.ndarray
    domains_: np.ndarray
    held_out_: np.ndarray

    def __init__(
        self,
        *,
        architecture: str = "compact",
        objective: str | None = None,
        site_weights: Mapping[str, float] | None = None,
        alpha_d: float | None = None,
        alpha_y: float | None = None,
        gamma: float | None = None,
        beta: float | None = None,
        warmup_steps: int | None = None,
        smoothing: float = 0.0,
        class_prior: ClassPrior = "labelled",
        unlabelled: Words = None,
        latent_dim: int | None = None,
        max_steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        augment: Augment = None,
        validation_fraction: float | None = None,
        patience: int | None = None,
        backbone: Folder | None = None,
        backbone_size: int = 224,
        likelihood: str | None = None,
        elbo: ELBO | None = None,
        num_particles: int = 1,
        parts: Parts | None = None,
        model: type[DIVAModel] | None = None,
        guide: type[DIVAGuide] | None = None,
        warm_start: bool = False,
        device: Device = "auto",
        compile: bool = False,
        bfloat16: bool = False,
        random_state: RandomState = None,
        progress: bool = True,
    ) -> None:
        self.architecture, self.latent_dim, self.class_prior = architecture, latent_dim, class_prior
        self.objective, self.site_weights, self.unlabelled = objective, site_weights, unlabelled
        self.alpha_d, self.alpha_y, self.gamma, self.beta = alpha_d, alpha_y, gamma, beta
        self.warmup_steps, self.max_steps, self.batch_size = warmup_steps, max_steps, batch_size
        self.learning_rate, self.weight_decay, self.augment = learning_rate, weight_decay, augment
        self.smoothing, self.validation_fraction, self.patience = smoothing, validation_fraction, patience
        self.backbone, self.backbone_size = backbone, backbone_size
        self.likelihood, self.elbo, self.num_particles = likelihood, elbo, num_particles
        self.parts, self.model, self.guide, self.warm_start = parts, model, guide, warm_start
        self.device, self.compile, self.bfloat16 = device, compile, bfloat16
        self.random_state, self.progress = random_state, progress

    def fit(
        self,
        X: ItemsLike,
        y: LabelsLike | None = None,
        domains: LabelsLike | None = None,
        *,
        extra: Columns | None = None,
        checkpoint: Folder | None = None,
        checkpoint_every: int = 100,
    ) -> Self:
        """Learn from items `X`, their classes `y` (None, NaN or -1 where unknown) and their domains.

        A torch data set brings its own `y`. `extra` holds further columns for your own `model` or `guide`.
        With `checkpoint`, progress is written to that file, and a fit that finds it goes on from there.
        """
        with self._fitting(checkpoint):
            architecture = ARCHITECTURES[arguments.one_of("architecture", self.architecture, ARCHITECTURES)]
            items = as_items(X)
            warn_of_groups(domains)
            y, columns = items.labels if y is None else y, self._learn_extra(extra, X, items.ids)
            self._check_columns(columns)
            y, domains = by_id(y, X, items.ids, "y"), by_id(domains, X, items.ids, "domains")
            classes, d = self._learn_vocabularies(y, domains, len(items))
            rows = self._learn_inputs(items, X, y=y, domains=domains)
            spec = DIVASpec(objective=self._objective(), n_domains=len(self.domains_))
            spec = spec.for_x(self._known_inputs().preprocessor)
            size = BATCH_SIZE if self.batch_size is None else arguments.whole("batch_size", self.batch_size)
            chosen = self._settings(_DEFAULTS | architecture.defaults(spec, len(rows), size))

            held = arguments.fraction("validation_fraction", chosen["validation_fraction"])
            if self._continuing and held:
                same_rows = len(self.held_out_) == len(d)
                self.held_out_ = still_held_out(self.held_out_ & (classes >= 0) if same_rows else np.zeros(0))
            else:
                self.held_out_ = hold_out(classes, d, held, self.seed_)
            training, validation = np.flatnonzero(~self.held_out_), np.flatnonzero(self.held_out_)
            self.weights_ = self._weights(spec, chosen, classes[training])
            if (
                self.batch_size is None
                and spec.images
                and self.weights_.keys() & {"imagined_y", "consistent_y"}
            ):
                size //= 2  # the class encoder reads each row twice
            spec = replace(
                spec,
                architecture=self.architecture,
                decoder="convolutional" if spec.images and spec.objective == "default" else "dense",
                latent_dim=arguments.whole("latent_dim", chosen["latent_dim"]),
                class_probs=tuple(
                    class_probs(chosen["class_prior"], self.classes_.tolist(), classes[training])
                ),
            )
            if radius := arguments.positive("smoothing", chosen["smoothing"], or_zero=True):
                spec = replace(spec, smoothing=radius, gamma=float(chosen["gamma"]))
            self._assemble(spec, keep=self._continuing)
            for part in dict.fromkeys((*self.model_.modules(), *self.guide_.modules())):
                if isinstance(part, DomainPopulation):
                    part.fit(rows, d, classes, training)

            def accuracy() -> float:
                predicted = self._map(self._class_chances, rows, validation)["y"].argmax(1)
                return float(np.mean(predicted == classes[validation]))

            # Shifts would fill z_x with position, so only the rows in imagined domains get them, from `nudge`.
            nudged = self.augment is None and chosen["augment"] is True and "imagined_y" in self.weights_
            augment = augmentations(False if nudged else chosen["augment"])
            store = Store(rows, self.device_, augment if len(rows.shape) == 4 else ())
            batches = RowBatches(store, classes, d, training, size, self.seed_, columns)
            validate = accuracy if len(validation) else None
            weights = partial(self._weights_at, chosen=chosen)
            self._train(
                chosen,
                batches,
                weights,
                validate,
                checkpoint,
                checkpoint_every,
                [rows, classes, d, *columns.values()],
            )
            self.validation_score_ = validate() if validate else None
            self._training = items, classes, d
        return self

    def _objective(self) -> str:
        if self.objective is not None:
            return arguments.one_of("objective", self.objective, ("default", "paper"))
        if self._continuing:
            return self.spec_.objective
        stock = DIVAModel.forward, DIVAGuide.forward, SmoothedDIVAGuide.forward
        own = any(getattr(kind, "forward", stock[0]) not in stock for kind in (self.model, self.guide))
        return "paper" if own or self.architecture != "compact" else "default"

    def _weights(self, spec: DIVASpec, chosen: Mapping[str, float], classes: np.ndarray) -> dict[str, float]:
        weights = paper_weights(chosen["gamma"], self.alpha_y, chosen["alpha_d"], chosen["beta"], classes)
        added = site_weights(spec, self.site_weights, weights["alpha_y"], self.beta is not None, classes)
        off = set(self._switched_off) - set(self.site_weights or ())
        return weights | {name: weight for name, weight in added.items() if name not in off}

    def _weights_at(self, step: int, chosen: Mapping[str, int]) -> dict[str, float]:
        warmup = arguments.whole(
            "warmup_steps", chosen.get("warmup_steps", chosen["max_steps"] // 5), least=0
        )
        beta = self.weights_["beta"] * warm_up(step, warmup, chosen.get("warmup_stair", 1))
        return self.weights_ | {"beta": beta}

    def _learn_vocabularies(
        self, y: LabelsLike, domains: LabelsLike | None, n: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if y is None:
            raise InputError("DIVA requires y to be passed, but the target y is None. Label some rows.")
        classes, class_names = encode_labels(y, n, unlabelled=self.unlabelled)
        if len(class_names) < 2:
            found = f"only one class, {class_names[0]!r}" if class_names else "no labelled row"
            raise InputError(Argument("y"), f"has {found}. Label some rows of at least two classes.")
        d, domain_names = encode_domains(np.zeros(n, int) if domains is None else domains, n)
        if self._continuing and (class_names, domain_names) != (
            self.classes_.tolist(),
            self.domains_.tolist(),
        ):
            raise InputError(
                "warm_start=True needs the classes and domains of the last fit. Set it to False."
            )
        self.classes_, self.domains_ = as_vector(class_names), as_vector(domain_names)
        return classes, d

    def _build(self, spec: DIVASpec) -> tuple[nn.Module, nn.Module]:
        smoothed = spec.smoothing is not None
        if isinstance(self.guide, type) and issubclass(self.guide, SmoothedDIVAGuide) != smoothed:
            raise InputError("With smoothing above 0, and only then, give a subclass of SmoothedDIVAGuide.")
        guide = program("guide", self.guide, SmoothedDIVAGuide if smoothed else DIVAGuide)
        if smoothed:
            guide = partial(guide, radius=spec.smoothing, weight=spec.gamma)
        model = program("model", self.model, DIVAModel)
        model, guide = ARCHITECTURES[spec.architecture].build(spec, model, guide)
        if spec.objective == "default":
            population = DomainPopulation.of(spec.shape, spec.n_domains, len(spec.class_probs))
            added = {"population": population, "disturbance": Disturbance()}
            added |= {"nudge": Shift()} if spec.images and self.augment is None else {}
            for owner, parts in ((model, {"domain_effects": population}), (guide, added)):
                for name in parts:
                    if getattr(owner, name, None) is None:  # a subclass's own stays
                        setattr(owner, name, parts[name])
        return model, guide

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

    def _class_chances(self, x: Tensor) -> dict[str, Tensor]:
        if type(self.guide_).latents is DIVAGuide.latents:  # the other two encoders can be spared
            z_y = draws.mean(self.guide_.encoder_y(x))
        else:
            z_y = draws.AtMeans()(self.guide_.latents)(x)["z_y"]
        return {"y": self.guide_.classifier_y(z_y).probs}

    def predict_proba(self, X: ItemsLike) -> np.ndarray:
        """q(y | z_y) at the mean of z_y, with columns in the order of `classes_`. It needs no domain."""
        self._check_fitted()
        chances = self._map(self._class_chances, self._rows(X))["y"].astype(float)
        return chances / chances.sum(1, keepdims=True)

    def predict(self, X: ItemsLike) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def score(
        self, X: ItemsLike, y: LabelsLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Accuracy on the rows of `X` that `y` labels."""
        items = as_items(X)
        predicted, y = self.predict_proba(items).argmax(1), items.labels if y is None else y
        codes, names = label_codes(
            by_id(y, X, items.ids, "y"), len(predicted), self.classes_.tolist(), self.unlabelled
        )
        known = {name: position for position, name in enumerate(self.classes_.tolist())}
        if not names:
            raise InputError("y has no labelled row, so there is nothing to score.")
        if unseen := [name for name in names if name not in known]:
            warn(f"y has classes that fit did not see, such as {unseen[0]!r}. Their rows count as wrong.")
        right = np.array([known.get(name, -1) for name in names])[codes] == predicted
        weights = None if sample_weight is None else np.asarray(sample_weight)[codes >= 0]
        return float(np.average(right[codes >= 0], weights=weights))

    def _indices(self, name: str, values: Label, vocabulary: np.ndarray, n: int) -> Tensor:
        """Positions in `vocabulary` of one value for all `n` rows, or of one value for each."""
        several = isinstance(values, list | np.ndarray | pd.Series | Tensor | range)
        values = (values.tolist() if hasattr(values, "tolist") else list(values)) if several else [values] * n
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
            codes, names = label_codes(
                by_id(y, X, items.ids, "y"), n, self.classes_.tolist(), self.unlabelled
            )
            classes = np.append(arguments.positions_in("y", names, self.classes_.tolist()), -1)[codes]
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

    def _state(self) -> tuple[dict, dict[str, np.ndarray]]:
        names = {
            "classes": storage.labels_to_json(self.classes_),
            "domains": storage.labels_to_json(self.domains_),
        }
        return names | {"validation_score": self.validation_score_}, {"held_out": self.held_out_}

    def _set_state(self, values: dict, arrays: dict[str, np.ndarray]) -> None:
        self.classes_, self.domains_ = (
            as_vector(storage.from_json(values[k])) for k in ("classes", "domains")
        )
        self.validation_score_, self.held_out_ = values["validation_score"], arrays["held_out"]
