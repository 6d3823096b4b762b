"""The DIVA estimator."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import torch
from pyro.infer import ELBO
from torch import nn

from unbraid.base import arguments
from unbraid.base.arguments import by_id
from unbraid.base.estimator import warn_of_groups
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
)
from unbraid.base.warm_starts import still_held_out
from unbraid.data.augment import augmentations
from unbraid.data.batches import RowBatches, Store
from unbraid.data.errors import Argument, InputError
from unbraid.data.items import as_items
from unbraid.data.labels.codes import Words, encode_domains, encode_labels
from unbraid.data.preprocessing import Rows
from unbraid.diva import calibration
from unbraid.diva.adapted import AdaptedDIVA, adapt, correct
from unbraid.diva.classifier_model import ClassifierModel
from unbraid.diva.fitted import FittedDIVA
from unbraid.diva.labels import (
    ClassPrior,
    as_vector,
    class_probs,
    hold_out,
    warn_if_domains_tell_classes,
)
from unbraid.diva.programs import ARCHITECTURES, build_diva
from unbraid.diva.spec import DIVASpec
from unbraid.diva.training_sites import TrainingSites, image_effects, some_rows
from unbraid.diva.unused_arguments import warn_of_idle_parts
from unbraid.diva.weights import paper_weights, site_weights
from unbraid.guides import ColumnNoise, DIVAGuide, SmoothedDIVAGuide
from unbraid.inference import warm_up
from unbraid.inference.types import Batch
from unbraid.models import DIVAModel, DomainPopulation

BATCH_SIZE = 100
_DEFAULTS = {"beta": 1.0, "class_prior": "labelled", "smoothing": 0.0, "validation_fraction": 0.0}


class DIVA(FittedDIVA):
    """A classifier for unseen domains that also learns from unlabelled rows (Ilse et al. 2019).

    Each row is made from three latents: `z_y` for its class, `z_d` for its domain and `z_x` for the rest.
    The class is read from `z_y`. An argument left at None takes the default of the architecture, and
    weights then scale with the size of `x`. `weights_` and `settings_` show what a fit used.

    Args:
        architecture: "compact", "paper-mnist" or "paper-malaria".
        objective: "paper" is Eq. 1 to 5 alone, and "default" adds the terms of `site_weights`. None means
            "default", except for the paper's architectures and a `model` or `guide` with its own `forward`.
        site_weights: Factors on the added terms, where 0 switches one off. "imagined_y" trains the
            classifier in imagined domains, "consistent_y" trains it on its confident predictions for
            unlabelled rows, "weights_y" is a prior on its weights, and "swapped_x" trains swaps of images.
            "z_d", "z_x" and "z_y" multiply `beta` for that latent.
        alpha_d, alpha_y: Weights of the domain and class classifiers (Eq. 2).
        gamma: Without `alpha_y`, that is `gamma * rows / labelled rows` (Eq. 5).
        beta: Weight of the KL terms (Eq. 1), reached after `warmup_steps`.
        smoothing: Adds a penalty, not in the paper, on how far q(y | x) moves when each number of `x`
            is nudged by about this much. It gets more out of unlabelled rows, and weighs `gamma`.
        class_prior: p(y) for unlabelled rows: "labelled" (the labelled rows' frequencies),
            "uniform", a dict by class, or a list in the order of `classes_`.
        unlabelled: A value of `y` that means no label, such as "Unknown", or several. Words such as "N/A"
            and "unlabelled" do so anyway, unless this is `[]`.
        calibrate: Calibrate the probabilities, adapted and not, on left-out training domains. It takes
            about as long as the fit. Only the default objective does so.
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

    _switched_off: tuple[str, ...] = ()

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
        calibrate: bool = True,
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
        self.calibrate = calibrate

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
            warn_if_domains_tell_classes(classes, d)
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
            twice = spec.images and self.weights_.keys() & {"imagined_y", "consistent_y"}
            if twice and self.batch_size is None:  # the class encoder reads each row twice
                size //= 2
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
            warn_of_idle_parts(self.get_params(deep=False), self.weights_, classes[training])
            for part in dict.fromkeys((*self.model_.modules(), *self.guide_.modules())):
                if isinstance(part, DomainPopulation):
                    part.fit(rows, d, classes, training)
                elif isinstance(part, ColumnNoise):
                    part.fit(torch.from_numpy(rows[some_rows(rows, classes, d, training, self.seed_)]))

            def accuracy() -> float:
                predicted = self._map(self._class_logits, rows, validation)["y"].argmax(1)
                return float(np.mean(predicted == classes[validation]))

            def training_log_likelihood() -> float:
                labelled = np.flatnonzero(classes >= 0)
                logits = self._map(self._class_logits, rows, labelled)["y"]
                return float(logits[np.arange(len(labelled)), classes[labelled]].clip(-69).mean())

            validate = accuracy if len(validation) else None
            if (
                chosen.get("stall_epochs")
                and self.max_steps is None
                and self.patience is None
                and not validate
            ):
                validate = training_log_likelihood  # the paper's rule for MNIST, which holds nothing out
                chosen |= {"patience": chosen["stall_epochs"], "validate_every": chosen["warmup_stair"]}

            # Shifts would fill z_x with position, so only rows in imagined domains get them, from `nudge`.
            nudged = self.augment is None and chosen["augment"] is True and "imagined_y" in self.weights_
            augment = augmentations(False if nudged else chosen["augment"])
            store = Store(rows, self.device_, augment if spec.images else ())
            batches_of = partial(RowBatches, store, classes, d, size=size, seed=self.seed_, per_row=columns)
            untrained = None
            if self.calibrate and spec.objective == "default" and not self._continuing:
                untrained = copy.deepcopy(self._class_program())
            weights, data = partial(self._weights_at, chosen=chosen), [rows, classes, d, *columns.values()]
            earlier = self._sites if self._continuing else None
            self._train(chosen, batches_of(training), weights, validate, checkpoint, checkpoint_every, data)
            self._learn_sites(rows, classes, d, untrained, batches_of, earlier)
            self.validation_score_ = accuracy() if len(validation) else None
            self._training = items, classes, d
        return self

    def _class_program(self) -> nn.Module | None:
        """The classifier as a program that can be trained alone, unless a user's guide has its own way."""
        if type(self.guide_).latents is not DIVAGuide.latents:
            return None
        return ClassifierModel(self.guide_, self.spec_)

    def _learn_sites(
        self,
        rows: Rows,
        y: np.ndarray,
        d: np.ndarray,
        untrained: nn.Module | None,
        batches_of: Callable[[np.ndarray], Callable[[int], Batch]],
        earlier: TrainingSites | None,
    ) -> None:
        """Summarise the training sites, and calibrate. A warm start keeps the `earlier` calibration."""
        training = np.flatnonzero(~self.held_out_)
        effects = image_effects(self.guide_ if hasattr(self.guide_, "population") else self.model_)
        chosen = some_rows(rows, y, d, training, self.seed_)
        sites = TrainingSites.fit(self.network, rows, y, d, chosen, effects)
        if earlier is not None:
            sites = replace(sites, temperature=earlier.temperature, pooling=earlier.pooling)
        if untrained is not None and len(self.history_) >= calibration.LEAST_STEPS:
            settings = replace(self.settings_, max_steps=len(self.history_))
            copies = calibration.Copies(untrained, batches_of, settings, self.weights_, self.device_)
            sites = calibration.calibrated(sites, self.network, copies, rows, y, d, training)
        self._sites = sites

    def adapt(
        self, X: ItemsLike, y: LabelsLike | None = None, *, random_state: RandomState = 0
    ) -> AdaptedDIVA:
        """Infer a new site from its rows, and return a classifier for it. This model stays as it is.

        The site's effect on the rows, its class means and its class mix are the latents of
        `models.SiteModel`, with priors from the training sites. The networks are not trained again.

        Args:
            X: Items that all come from one site. With few, the answer stays near the unadapted one.
            y: Their classes, with None where unknown. A few labels help, and none is needed.
            random_state: Fixes the result.

        Returns:
            The classifier, which also reports the site's class mix and how unusual the site is.

        Example:
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> diva = unbraid.DIVA(max_steps=30, random_state=0, progress=False).fit(X[::2], y[::2])
            >>> adapted = diva.adapt(X[1::2] + 0.5)
            >>> adapted.predict(X[1::2] + 0.5).shape, list(adapted.class_mix())
            ((75,), ['share', 'low', 'high', 'training'])
        """
        return adapt(self, X, y, arguments.seed_from(random_state))

    def correct(
        self,
        X: ItemsLike,
        domains: LabelsLike | None = None,
        y: LabelsLike | None = None,
        *,
        random_state: RandomState = 0,
    ) -> Generated:
        """The items with their site removed, as the average training site would have made them.

        Each site is inferred as in `adapt`, so it may be a new one. Only its effects are taken out, so
        whatever else tells rows apart stays, such as subtypes that the labels did not name.

        Args:
            X: The items.
            domains: Each item's site. None means that all come from one.
            y: Their classes, with None where unknown.
            random_state: Fixes the result.

        Returns:
            A table in its own units, a backbone's features, or images without their site's warp and colour.

        Example:
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> diva = unbraid.DIVA(max_steps=30, random_state=0, progress=False).fit(X[::2], y[::2])
            >>> corrected = diva.correct(X[1::2] + 0.5)
            >>> bool(abs(corrected.mean() - X.mean()) < 0.2)
            True
        """
        return correct(self, X, domains, y, arguments.seed_from(random_state))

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
        own = self.site_weights, weights["alpha_y"], self.beta is not None
        return weights | site_weights(spec, *own, classes, self._switched_off, self.likelihood == "counts")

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
        units = self.inputs_.units if self.likelihood == "counts" and self.inputs_ else None
        return build_diva(spec, self.model, self.guide, shift=self.augment is None, count_units=units)
