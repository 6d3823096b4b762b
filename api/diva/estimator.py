"""The DIVA estimator. A fit reads its input, trains the networks, learns the sites and learns to draw."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from pyro.distributions import TorchDistribution
from pyro.infer import ELBO
from sklearn.base import ClassifierMixin
from torch import Tensor, nn

from unbraid.base import arguments
from unbraid.base.arguments import by_id
from unbraid.base.estimator import DECODED, Estimator
from unbraid.base.export import Collector, selection
from unbraid.base.inputs import Inputs
from unbraid.base.parts import Assembled, part_types
from unbraid.base.second_level import Read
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
from unbraid.data.batches import RowBatches, Store
from unbraid.data.errors import InputError, warn
from unbraid.data.items import Items, as_items
from unbraid.data.labels.codes import Words, encode_domains
from unbraid.data.preprocessing import Rows
from unbraid.diva import labels, settings
from unbraid.diva.adapted import AdaptedDIVA, checked_chances, warn_if_unfamiliar
from unbraid.diva.architectures import ARCHITECTURES, build_diva
from unbraid.diva.classifier_model import ClassEncoder, ClassifierModel
from unbraid.diva.export import export
from unbraid.diva.labels import ClassPrior, Label
from unbraid.diva.population import Domains
from unbraid.diva.posterior import Posterior
from unbraid.diva.spec import DIVASpec
from unbraid.diva.story import Story
from unbraid.diva.tracing import StandIns, values_of
from unbraid.diva.trial import Trial
from unbraid.diva.weights import loss_weights, weights_at
from unbraid.guides import DIVAGuide
from unbraid.inference import draws
from unbraid.inference.sites import calibration
from unbraid.inference.sites.correction import remove_sites
from unbraid.inference.sites.effects import fit_added_parts
from unbraid.inference.sites.new_site import infer_site
from unbraid.inference.sites.rows import LabelledRows, chunks, read
from unbraid.inference.sites.training_sites import TrainingSites, image_effects, summarise_sites
from unbraid.inference.svi.checkpoints import section
from unbraid.inference.types import Site
from unbraid.models import DIVAModel, DomainPopulation
from unbraid.models.diva.keywords import TERMS
from unbraid.saving import storage
from unbraid.saving.records import from_tensors, tensors_of

WITHOUT_SITE = "This model was adapted to a site, which DIVA.load leaves out."


class NoSiteSummary(InputError, AttributeError):
    """A saved model holds no summary of its training sites, which the answer needs."""


class DIVA(ClassifierMixin, Estimator):
    """A classifier for unseen domains that also learns from unlabelled rows (Ilse et al. 2019).

    Each row is made from three latents: `z_y` for its class, `z_d` for its domain and `z_x` for the rest.
    The class is read from `z_y`. An argument left at None takes the default of the architecture, and
    weights then scale with the size of `x`. `weights_` and `settings_` show what a fit used.

    Args:
        architecture: "compact", "paper-mnist" or "paper-malaria".
        objective: "paper" is Eq. 1 to 5 alone, and "default" adds the terms of `site_weights`. None means
            "default", except for the paper's architectures.
        site_weights: Factors on the added terms, where 0 switches one off. "imagined_y" trains the
            classifier in imagined domains, "consistent_y" trains it on its confident predictions for
            unlabelled rows, and "weights_y" is a prior on its weights.
            "z_d", "z_x" and "z_y" multiply `beta` for that latent. For images, "z_y" is 32 unless you set
            `beta`.
        alpha_d, alpha_y: Weights of the domain and class classifiers (Eq. 2).
        gamma: Without `alpha_y`, that is `gamma * rows / labelled rows` (Eq. 5).
        beta: Weight of the KL terms (Eq. 1), reached after `warmup_steps`.
        smoothing: Adds a penalty, not in the paper, on how far q(y | x) moves when each number of `x`
            is nudged by about this much. It gets more out of unlabelled rows, and weighs `gamma`.
        class_prior: p(y) for unlabelled rows: "labelled" (the labelled rows' frequencies),
            "uniform", a dict by class, or a list in the order of `classes_`.
        unlabelled: A value of `y` that means no label, such as "Unknown", or several. Words such as "N/A"
            and "unlabelled" do so anyway, unless this is `[]`.
        calibrate: Calibrate the probabilities on left-out training domains. It adds up to half to the fit's
            time. Only the default objective does so.
        latent_dim: Size of each of `z_d`, `z_x` and `z_y`.
        flow_steps: For images, the steps of the second level, which draws them. 0 leaves it out. By default
            they follow `max_steps`, and there are none with `objective="paper"` or your own decoder.
        augment: For images: False, "shift", "zoom", "jitter", "mirror", "turn", a function on a
            batch, or a list of these.
        validation_fraction: Share of the labelled rows to hold out, marked in `held_out_`.
        patience: Stop after this many validation checks without a gain, and keep the best weights.
        backbone, backbone_size: A pretrained image or text encoder, by name or folder, and the side of
            the images it sees. Its frozen features take the place of `x`.
        likelihood: "counts" for a table of counts: a negative binomial with a size factor for each row.
        elbo, num_particles: A Pyro ELBO in place of `TraceEnum_ELBO`, or the draws that this averages over.
        parts: Replacements by name, such as `{"prior_x": my_prior}`.
        model, guide: Subclasses of `DIVAModel` and `DIVAGuide`, or with `smoothing` of `SmoothedDIVAGuide`.
            A latent of the model that the guide lacks gets a guide of its own.
        warm_start: Let `fit` go on from `model_` and `guide_`.
        compile, bfloat16: Run the networks through `torch.compile`, or in bfloat16.
    """

    spec_: DIVASpec
    classes_: np.ndarray
    domains_: np.ndarray
    held_out_: np.ndarray
    validation_score_: float | None

    _spec_type = DIVASpec
    _switched_off: tuple[str, ...] = ()
    _sites: TrainingSites | None = None
    _swaps_to_means = False
    """Whether a swap puts `z_y` or `z_d` at the mean of its new prior, and so drops its noise."""
    _training: tuple[Items, dict[str, np.ndarray]]
    """The items of `fit` and what is known of them, for `to_arviz`. They are not saved."""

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
        flow_steps: int | None = None,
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
        self.calibrate, self.flow_steps = calibrate, flow_steps

    # Fitting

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
        """Learn from items, their classes and their domains.

        Args:
            X: Images, a table, texts or a path to them. A torch data set brings its own `y`.
            y: Each item's class, with None, NaN or -1 where unknown. Without any `y` the fit learns
                the domains alone, which is enough for `correct`.
            domains: Each item's domain, with None or NaN where unknown.
            extra: Further columns for your own `model` or `guide`.
            checkpoint: A file to write progress to. A fit that finds it goes on from there.
            checkpoint_every: The steps between two checkpoints.

        Returns:
            The estimator.
        """
        with self._fitting(checkpoint):
            items = as_items(X)
            data, columns = self._read(X, items, y, domains, extra)
            data, chosen = self._prepare(data, columns)
            copies = self._train_networks(data, columns, chosen, checkpoint, checkpoint_every)
            data = self._with_domains(data, columns)
            self._sites = self._learn_sites(data, copies)
            known = {"y": np.where(self.held_out_, -1, data.y), "d": data.d}
            self._learn_to_draw(items, columns | known, self.spec_.objective)
        return self

    def _read(
        self,
        X: ItemsLike,
        items: Items,
        y: LabelsLike | None,
        domains: LabelsLike | None,
        extra: Columns | None,
    ) -> tuple[LabelledRows, dict[str, np.ndarray]]:
        """Learn the classes, the domains and the preprocessing. Returns all rows and their columns."""
        arguments.one_of("architecture", self.architecture, ARCHITECTURES)
        columns = self._learn_extra(extra, X, items.ids)
        self._check_columns(columns)
        labels.warn_of_groups(domains)
        y = by_id(items.labels if y is None else y, X, items.ids, "y")
        domains = by_id(domains, X, items.ids, "domains")
        classes, class_names, d, domain_names = labels.read_targets(y, domains, len(items), self.unlabelled)
        names = class_names, domain_names
        if self._continuing and names != (self.classes_.tolist(), self.domains_.tolist()):
            raise InputError(
                "warm_start=True needs the classes and domains of the last fit. Set it to False."
            )
        self.classes_ = labels.as_vector(class_names)
        self.domains_ = labels.as_vector(domain_names)
        if not class_names:
            settings.refuse_arguments_for_classes(self.get_params(deep=False))
        labels.warn_if_domains_tell_classes(classes, d)
        rows = self._learn_inputs(items, X, y=y, domains=domains)
        self._training = items, columns | labels.keywords(d, classes) | {"labelled": classes >= 0}
        return LabelledRows(rows, classes, d, np.arange(len(rows))), columns

    def _prepare(
        self, data: LabelledRows, columns: dict[str, np.ndarray]
    ) -> tuple[LabelledRows, settings.Chosen]:
        """Hold rows out, weigh the terms and build the programs. Returns the training rows and settings."""
        given = self.get_params(deep=False)
        earlier = self.spec_ if self._continuing else None
        x = self._known_inputs().preprocessor
        spec, chosen = settings.choose(given, x, len(data.rows), len(self.domains_), earlier)
        if self._continuing and chosen["validation_fraction"]:
            same_rows = len(self.held_out_) == len(data.y)
            self.held_out_ = still_held_out(self.held_out_ & (data.y >= 0) if same_rows else np.zeros(0))
        else:
            self.held_out_ = labels.hold_out(data.y, data.d, chosen["validation_fraction"], self.seed_)
        data = data.at(np.flatnonzero(~self.held_out_))
        classes = data.y[data.positions]

        off = self._switched_off if len(self.classes_) else TERMS
        self.weights_ = loss_weights(spec, chosen, given, classes, off)
        class_probs = labels.class_probs(chosen["class_prior"], self.classes_.tolist(), classes)
        self._assemble(replace(spec, class_probs=tuple(class_probs)), keep=self._continuing)
        if self._has_own_code():
            programs = self.model_, self.guide_
            # Lazy layers are to get their first weights in training, as those of the stock programs do.
            trial = self._supply_guide(*(programs if self._continuing else copy.deepcopy(programs)))
            trial.check_data(self._tensors(columns), bool((classes < 0).any()), bool((data.d < 0).any()))
        self._count_rows()
        settings.warn_of_unused_arguments(given, self.weights_, classes)
        fit_added_parts([self.model_, self.guide_], labels.located(data), self.seed_)
        return data, chosen

    def _train_networks(
        self,
        data: LabelledRows,
        columns: dict[str, np.ndarray],
        chosen: settings.Chosen,
        checkpoint: Folder | None,
        checkpoint_every: int,
    ) -> calibration.Copies | None:
        """Run SVI. Returns what it takes to train the classifier again, if the fit is to be calibrated."""
        changes = settings.batch_augmentations(self.augment, chosen, self.spec_, self.weights_)
        store = Store(data.rows, self.device_, changes)
        size = settings.batch_size(self.batch_size, self.spec_, self.weights_)
        per_row = columns | labels.keywords(data.d)
        batches_of = partial(RowBatches, store, data.y, data.d, size=size, seed=self.seed_, per_row=per_row)
        calibrates = self.calibrate and self.spec_.objective == "default" and len(self.classes_) > 0
        untrained = copy.deepcopy(self._class_program()) if calibrates and not self._continuing else None

        weights = partial(self._weights_at, chosen=chosen)
        validate = labels.validation(self.network, data, self.held_out_, "stops_on_training_rows" in chosen)
        seen = [data.rows, data.y, data.d, *columns.values()]
        batches = batches_of(data.positions)
        self._train(chosen, batches, weights, validate, checkpoint, checkpoint_every, seen)
        self._swaps_to_means = False
        self.validation_score_ = validate() if validate and self.held_out_.any() else None

        if untrained is None or len(self.history_) < calibration.LEAST_STEPS:
            return None
        as_trained = replace(self.settings_, max_steps=len(self.history_))
        return calibration.Copies(untrained, batches_of, as_trained, self.weights_, self.device_)

    def _with_domains(self, data: LabelledRows, columns: dict[str, np.ndarray]) -> LabelledRows:
        """The rows, with the likeliest domain for each that has none."""
        unknown = np.flatnonzero(data.d < 0)
        if not len(unknown):
            return data
        d = data.d.copy()
        posterior = Posterior(self.guide_, self._stand_ins())
        d[unknown] = self._map(posterior.likeliest_domain, data.rows, unknown, columns)["d"]
        return replace(data, d=d)

    def _learn_sites(self, data: LabelledRows, copies: calibration.Copies | None) -> TrainingSites:
        """Calibrate, and summarise the training sites. A warm start keeps its temperature."""
        temperature = self._sites.temperature if self.warm_start and self._sites else None
        if copies is not None:
            temperature = calibration.calibrate(self.network, copies, data)
        effects = image_effects(self.guide_ if hasattr(self.guide_, "population") else self.model_)
        return summarise_sites(self.network, data.some(self.seed_), effects, temperature)

    def _weights_at(self, step: int, chosen: settings.Chosen) -> dict[str, float]:
        return weights_at(step, self.weights_, chosen)

    def _build(self, spec: DIVASpec) -> tuple[nn.Module, nn.Module]:
        units = self.inputs_.units if self.likelihood == "counts" and self.inputs_ else None
        return build_diva(spec, self.model, self.guide, shift=self.augment is None, count_units=units)

    def _has_own_code(self) -> bool:
        return self.model is not None or self.guide is not None or bool(self._own_parts())

    def _supply_guide(self, model: Assembled, guide: Assembled) -> Trial:
        """Give `guide_` what it lacks, from a trial run of the programs or of copies of them."""
        before = part_types(model, guide)
        trial = Trial(model, guide, self._stand_ins())
        # A part that `forward` assigns belongs to the story, so `load` need not be handed it.
        self._stock_parts = self._stock_parts | dict(part_types(model, guide).items() - before.items())
        trial.complete(self.guide_, self.guide is not None, self._own_parts(), self.seed_)
        return trial

    def _count_rows(self) -> None:
        if supplied := getattr(self.guide_, "supplied", None):
            supplied.n_rows = int((~self.held_out_).sum())

    def _stand_ins(self) -> StandIns:
        return StandIns(self.spec_, self._tensors(self._extras.examples()), self.device_)

    def _class_program(self) -> nn.Module | None:
        """The classifier as a program that can be trained alone."""
        if self.guide_.direct:
            return ClassifierModel(self.guide_, self.spec_)
        return ClassifierModel(self.guide_, self.spec_, ClassEncoder(self.guide_, self._stand_ins()))

    # Classifying

    def _check_classes(self) -> None:
        self._check_fitted()
        if not len(self.classes_):
            raise InputError("This model was fitted without labels, so it knows no classes. Give fit a y.")

    def _class_logits(self, x: Tensor) -> dict[str, Tensor]:
        return Posterior(self.guide_, self._stand_ins()).classify(x)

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

    def _classify(self, X: ItemsLike, sites: TrainingSites | None) -> tuple[np.ndarray, np.ndarray]:
        """The class probabilities and the familiarity, which is 1 without a summary of the `sites`."""
        log_probs = []
        familiarity = []
        for _, x in chunks(self.rows(X)):
            logits, features = read(self.network, x)
            familiar = torch.ones(len(x))
            if sites is not None:
                logits, familiar = sites.classify(logits, features)
            log_probs.append(logits)
            familiarity.append(familiar)
        return torch.cat(log_probs).double().softmax(1).numpy(), torch.cat(familiarity).double().numpy()

    def predict_proba(self, X: ItemsLike) -> np.ndarray:
        """The probability of each class: q(y | z_y) at the mean of `z_y`, calibrated if the fit was.

        Args:
            X: Items of any domain.

        Returns:
            A row for each item, and a column for each of `classes_`.
        """
        self._check_classes()
        return self._classify(X, self._sites)[0]

    def predict(self, X: ItemsLike) -> np.ndarray:
        """The likeliest class. It warns if most of the items are unlike the training rows.

        Args:
            X: Items of any domain.

        Returns:
            One of `classes_` for each item.
        """
        self._check_classes()
        chances, familiarity = self._classify(X, self._sites)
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
        return self._classify(X, self.training_sites_)[1]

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
        self._check_classes()
        return labels.accuracy(self.predict_proba, X, y, sample_weight, self.classes_, self.unlabelled)

    # Sites

    @property
    def training_sites_(self) -> TrainingSites:
        """What `fit` kept of the training sites: the priors of `adapt`, and the calibration."""
        self._check_fitted()
        if self._sites is None:
            raise NoSiteSummary(
                "This model was saved without a summary of its training sites. "
                "Fit it again, or keep its weights with set_params(warm_start=True, max_steps=0).fit(...)."
            )
        return self._sites

    @property
    def population_(self) -> Domains:
        """The learned population of domains, with `effects()` and `imagine(X, domains)` to look at it."""
        self._check_fitted()
        if not isinstance(population := getattr(self.guide_, "population", None), DomainPopulation):
            raise AttributeError("Only objective='default' learns a population of domains.")
        names = self.domains_.tolist(), self.classes_.tolist() or ["all"]
        return Domains(population, self._known_inputs().preprocessor, *names)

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
        self._check_classes()
        sites = self.training_sites_
        data = self._new_rows(X, as_items(X), y, None)
        site = infer_site(
            sites, self.network, data.rows, data.y, data.positions, arguments.seed_from(random_state)
        )
        shared = {id(self.inputs_): self.inputs_}  # it never changes, and may hold a large backbone
        adapted = AdaptedDIVA(copy.deepcopy(self, shared), site)
        checked_chances(adapted, data.rows)
        return adapted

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
        whatever else tells rows apart stays, such as subtypes that the labels did not name. After a fit
        without labels, clusters that the sites share stand for the classes.

        Args:
            X: The items.
            domains: Each item's site. None means that all come from one. An item without one goes with
                the site that it is likeliest to come from.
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
        sites = self.training_sites_
        items = as_items(X)
        inputs = self._known_inputs()
        data = self._new_rows(X, items, y, domains)
        corrected = remove_sites(sites, self.network, data, arguments.seed_from(random_state))
        result = inputs.inverse(inputs.within_support(corrected))
        if isinstance(result, pd.DataFrame) and isinstance(X, pd.DataFrame):
            result.index = X.index
        elif isinstance(result, pd.DataFrame) and items.ids != list(map(str, range(len(items)))):
            result.index = pd.Index(items.ids)
        return result

    def _new_rows(
        self, X: ItemsLike, items: Items, y: LabelsLike | None, domains: LabelsLike | None
    ) -> LabelledRows:
        """Rows with the classes of the fit, from sites that it need not have seen."""
        n = len(items)
        if y is not None:
            self._check_classes()
        classes = labels.known_classes(by_id(y, X, items.ids, "y"), n, self.classes_, self.unlabelled)
        d = np.zeros(n, int)
        if domains is not None:
            d = encode_domains(by_id(domains, X, items.ids, "domains"), n, partial=True)[0]
        return LabelledRows(self._rows(items), classes, d, np.arange(n))

    # Answers from the generative model

    def _story(self) -> Story:
        self._check_fitted()
        return Story(self.model_, self.guide_, self._stand_ins())

    def _posteriors(self, x: Tensor) -> dict[str, Site]:
        return self._story().posterior.sites(x)

    def _centres(self, x: Tensor) -> dict[str, Tensor]:
        return values_of(self._posteriors(x))

    def _weigher(self) -> Callable[..., tuple[Tensor, TorchDistribution]]:
        return self._story().log_weights

    def _given(self, y: Label, domain: Label, extra: Columns | None, n: int) -> dict[str, np.ndarray]:
        """The `d`, `y` and columns of `n` rows, as far as the user names them."""
        given = self._extras.arrays(extra, n, required=False, broadcast=True)
        if domain is not None:
            given["d"] = labels.indices("domain", domain, self.domains_, n)
        if y is not None:
            self._check_classes()
            given["y"] = labels.indices("y", y, self.classes_, n)
        return given

    def _blank(self, n: int) -> np.ndarray:
        return np.broadcast_to(np.float32(0), (n, *self.spec_.shape))

    def _generate(self, latents: Mapping[str, Tensor], read: Read, seed: int = 0) -> Generated:
        given = {name: z.cpu().numpy() for name, z in latents.items()}
        blank = self._blank(len(next(iter(given.values()))))
        made = self._map(partial(self._story().decode, read), blank, None, given, seed, DECODED)
        return self._known_inputs().inverse(torch.from_numpy(made["x"]))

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
        """Generate items by running the story.

        Args:
            n: How many.
            y, domain: Their class and their domain, or one for each. By default they are drawn.
            extra: The further columns that the story reads, each with one value or with `n`.
            noise: Draw from the likelihood, in place of taking its mean.
            random_state: The seed of the draws.

        Returns:
            Items in the form of the `X` of `fit`.
        """
        story = self._story()
        n = arguments.whole("n", n)
        read: Read = (lambda p_x: p_x.sample()) if noise else draws.mean
        given = self._given(y, domain, extra, n)
        seed = arguments.seed_from(random_state)
        made = self._map(partial(story.sample, read), self._blank(n), None, given, seed, DECODED)
        if self.second_level_ is None:
            return self._known_inputs().inverse(torch.from_numpy(made["x"]))
        latents = {name: made[name] for name in self._latent_shapes()}
        return self._new_pictures(self._tensors(latents), self._tensors(given), read, seed + 1)

    def swap(
        self, X: ItemsLike, *, y: Label = None, domain: Label = None, extra: Columns | None = None
    ) -> Generated:
        """Redraw items as they would be in another class or domain, or with other values of a column.

        Each item keeps its own noise, and the story runs again with what you set.

        Args:
            X: The items.
            y, domain: The class and the domain to set, or one for each item.
            extra: The further columns to set, each with one value or with one for each item.

        Returns:
            Items in the form of the `X` of `fit`.
        """
        story = self._story()
        items = as_items(X)
        named = {"y": y, "domain": domain}
        if isinstance(extra, Mapping | pd.DataFrame):
            named |= {f"extra[{name!r}]": column for name, column in extra.items()}
        for name, values in named.items():
            if isinstance(values, pd.Series):
                by_id(values, X, items.ids, name)
        given = self._given(y, domain, extra, len(items))
        reset = [f"z_{name}" for name in ("d", "y") if name in given and self._swaps_to_means]
        made = self._map(partial(story.swap, reset), self._rows(items), columns=given, numbers=DECODED)
        if self.second_level_ is None:
            return self._known_inputs().inverse(torch.from_numpy(made["x"]))
        own = self.encode(items)
        swapped = {name: z for name, z in made.items() if name in own}
        return self._redrawn(self._tensors(own), self._tensors(swapped), self._tensors(given))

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
            raise InputError(
                "The model needs the rows' domains. Pass domains=, with None where one is unknown."
            )
        domains = self.domains_[0] if domains is None else by_id(domains, X, items.ids, "domains")
        classes = None
        if y is not None:
            classes = labels.known_classes(by_id(y, X, items.ids, "y"), n, self.classes_, self.unlabelled)
        known = labels.keywords(labels.domain_codes(domains, self.domains_, n), classes)
        return self._tensors({"x": rows[:]} | known | self._extra(extra, X, items.ids)) | self.weights_

    def to_arviz(
        self,
        draws: int = 1000,
        *,
        X: ItemsLike | None = None,
        extra: Columns | None = None,
        var_names: Sequence[str] | None = None,
        rows: Selection = None,
        random_state: RandomState = 0,
    ) -> object:
        """Draws of each row's latents and `y`, of shared latents, and of `pyro.deterministic` sites.

        Args:
            draws: How many.
            X: Items in place of the training items, which a loaded model does not hold.
            extra: The further columns of that `X`.
            var_names: The variables to keep. By default all.
            rows: The ids or positions of the items to keep. By default all.
            random_state: The seed of the draws.

        Returns:
            An `InferenceData` under ArviZ 0.23, and an `xarray.DataTree` under ArviZ 1.
        """
        story = self._story()
        if X is not None:
            items = as_items(X)
            known = self._extra(extra, X, items.ids, required=False)
        elif not hasattr(self, "_training"):
            raise InputError("A saved model does not hold its training items. Pass them, or others, as X=.")
        elif extra is not None:
            raise InputError("extra holds the columns of X. Pass X too, or leave extra out.")
        else:
            items, known = self._training
        shown = selection("rows", rows, items.ids, len(items))
        out = Collector(draws, var_names)
        with self._reading(random_state):
            export(story, out, self._rows(items), known, shown)
        out.dims |= {"p_y": ["item", "class"], "label": ["item"], "domain": ["item"]}
        classes, domains = (np.array(list(map(str, names))) for names in (self.classes_, self.domains_))
        if X is None:
            out.groups["observed_data"] = {"label": np.append(classes, "")[known["y"][shown]]}
            out.groups["constant_data"] = {"domain": np.append(domains, "")[known["d"][shown]]}
        return out.container({"item": np.array(items.ids)[shown], "class": classes}, "DIVA")

    # Saving

    def __getstate__(self) -> dict:
        return {name: value for name, value in super().__getstate__().items() if name != "_training"}

    def _restore(self, header: dict, tensors: dict[str, Tensor], inputs: Inputs | None) -> Self:
        if header.get("adapted"):
            warn(f"{WITHOUT_SITE} To keep it, open the folder with unbraid.load.")
        return super()._restore(header, tensors, inputs)

    def _load_weights(self, tensors: dict[str, Tensor]) -> None:
        if self._has_own_code():
            self._supply_guide(self.model_, self.guide_)
        super()._load_weights(tensors)

    def _state(self) -> tuple[dict, dict[str, np.ndarray]]:
        names = {
            "classes": storage.labels_to_json(self.classes_),
            "domains": storage.labels_to_json(self.domains_),
        }
        arrays = {name: tensor.numpy() for name, tensor in tensors_of(self._sites, "sites.").items()}
        values = {"validation_score": self.validation_score_, "swaps_to_means": self._swaps_to_means}
        return names | values, arrays | {"held_out": self.held_out_}

    def _set_state(self, values: dict, arrays: dict[str, np.ndarray]) -> None:
        self.classes_ = labels.as_vector(storage.from_json(values["classes"]))
        self.domains_ = labels.as_vector(storage.from_json(values["domains"]))
        self.validation_score_, self.held_out_ = values["validation_score"], arrays["held_out"]
        self._swaps_to_means = values["swaps_to_means"]
        self._count_rows()
        if saved := section(arrays, "sites."):
            self._sites = from_tensors(TrainingSites, {k: torch.from_numpy(v) for k, v in saved.items()})
