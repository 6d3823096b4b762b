"""A ROVAE's votes and posterior as JSON values and arrays, and back."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from unbraid.data.errors import InputError
from unbraid.data.tables.table import MARK
from unbraid.data.votes.sets import Choices, Comparisons
from unbraid.guides import ROVAEGuide
from unbraid.inference.ranking.features.cross_fitting import fold_encoders
from unbraid.inference.ranking.infer import Story, restore
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.story.training import supplied_guide
from unbraid.inference.svi.checkpoints import section, snapshot
from unbraid.rovae import planning
from unbraid.rovae.encoders import Encoders
from unbraid.rovae.no_votes import standard_scores
from unbraid.rovae.spec import ROVAESpec
from unbraid.rovae.study import Study
from unbraid.saving import migrate, storage
from unbraid.saving.storage import Json

Arrays = dict[str, np.ndarray]

_OF_VOTES = ("pairs", "tie", "annotator", "right_won", "weight", "grade", "probability")


def of_study(study: Study) -> tuple[dict[str, Json], Arrays]:
    """The votes, and the columns that the story reads."""
    votes = study.votes
    extra = pd.DataFrame() if votes.extra is None else votes.extra
    coded = {name: pd.factorize(column) for name, column in extra.items()}
    values = {
        "item_ids": votes.ids,
        "annotators": votes.annotators,
        "extra": [[name, texts.tolist()] for name, (_, texts) in coded.items()],
        "decimal": extra.attrs.get(MARK),
        "covariates": study.covariates,
        "domains": storage.labels_to_json(study.domains),
    }
    arrays = {name: getattr(votes, name) for name in _OF_VOTES if getattr(votes, name) is not None}
    arrays["held_out"] = study.held_out
    if coded:
        arrays["extra"] = np.array([codes for codes, _ in coded.values()], np.int32)
    if study.choices is not None:
        arrays |= {"shown": study.choices.shown, "rank": study.choices.rank}
    return values, arrays | _prefixed("per_vote", study.per_vote) | _prefixed("per_item", study.per_item)


def study_from(values: dict[str, Json], arrays: Arrays, spec: ROVAESpec) -> Study:
    """The inverse of `of_study`."""
    coded = zip(values["extra"], arrays.get("extra", ()), strict=True)
    cells = {name: np.array([*texts, None], dtype=object)[codes] for (name, texts), codes in coded}
    extra = pd.DataFrame(cells, dtype=object)
    extra.attrs[MARK] = values["decimal"]
    stored: dict = {name: arrays.get(name) for name in _OF_VOTES}
    rows: dict = {"lines": np.arange(len(arrays["pairs"])), "annotators": values["annotators"]}
    votes = Comparisons(values["item_ids"], **stored, **rows, extra=extra if cells else None)
    choices = None
    if spec.choices:
        rows |= {"annotator": votes.annotator, "weight": votes.weight}
        choices = Choices(votes.ids, arrays["shown"], arrays["rank"], spec.choices, **rows)  # type: ignore[arg-type]
    study = Study(
        votes,
        choices,
        trained=~arrays["held_out"],
        held_out=arrays["held_out"],
        per_vote=section(arrays, "per_vote."),
        per_item=section(arrays, "per_item."),
        covariates=values["covariates"],
        domains=storage.from_json(values["domains"]),
    )
    return replace(study, trained=study.trained & study.usable(spec.ties))


def of_posterior(
    posterior: Posterior, encoders: Encoders | None, guide: ROVAEGuide
) -> tuple[dict[str, Json], Arrays]:
    """What the engine found, the networks that read items for it, and the sites supplied to `guide`."""
    supplied = getattr(guide, "supplied", None)
    values = {
        "posterior": {"sided": posterior.sided},
        "supplied": [list(supplied.sites), supplied.surplus] if supplied else [[], []],
    }
    if encoders is None:
        return values, posterior.arrays()
    return values, posterior.arrays() | _of_encoders(encoders, guide)


def posterior_from(
    values: dict[str, Json],
    arrays: Arrays,
    story: Story,
    spec: ROVAESpec,
    study: Study,
    guide: ROVAEGuide,
    of_supplied: dict[str, Tensor],
) -> tuple[Posterior, Encoders | None]:
    """The inverse of `of_posterior`. `guide` gets its supplied sites back, with the weights `of_supplied`."""
    story = replace(story, sided=values["posterior"]["sided"])
    votes = planning.votes_of(story.model, spec, study)
    if not len(votes):
        return standard_scores(votes, story.device), None
    if any(values["supplied"]):
        supplied = supplied_guide(planning.run_once(story, votes, study.trained), *values["supplied"])
        supplied.to(story.device).load_state_dict(of_supplied)
        guide.supplied = supplied
    encoders = None
    if spec.trains_guide:
        encoders = _encoders_from(arrays, guide, story.device)
        if spec.by_svi:
            return encoders.posterior(story, votes, study.trained), encoders
    posterior = restore(arrays, values["inference"]["engine"], story, votes, study.trained)
    return migrate.with_story(posterior, arrays), encoders


def _of_encoders(encoders: Encoders, guide: nn.Module) -> Arrays:
    """The networks that read items. Their copy of `guide` is saved only if that has since been trained."""
    arrays = {"features": encoders.encoded} | _prefixed("fold_encoders", snapshot(encoders.folds))
    fitted = snapshot(encoders.guide)
    now = snapshot(guide)
    if {name: t.shape for name, t in fitted.items()} != {name: t.shape for name, t in now.items()}:
        raise InputError("guide_ has other parts than those that were fitted. Fit again, or call use_guide.")
    if not all(torch.equal(fitted[name], now[name]) for name in fitted):
        arrays |= _prefixed("fitted_guide", fitted)
    return arrays


def _encoders_from(arrays: Arrays, guide: ROVAEGuide, device: torch.device) -> Encoders:
    """The inverse of `_of_encoders`."""
    encoders = Encoders(copy.deepcopy(guide), arrays["features"])
    if section(arrays, "fitted_guide."):
        _load_module(encoders.guide, arrays, "fitted_guide")
    if section(arrays, "fold_encoders."):
        encoders = replace(encoders, folds=fold_encoders(guide.features).to(device))
        _load_module(encoders.folds, arrays, "fold_encoders")
    return encoders


def _prefixed(prefix: str, arrays: dict) -> Arrays:
    """`arrays` or tensors, as arrays under longer names."""
    return {f"{prefix}.{name}": np.asarray(values) for name, values in arrays.items()}


def _load_module(module: nn.Module, arrays: Arrays, prefix: str) -> None:
    """Give `module` the state that was saved under `prefix`."""
    state = {name: torch.from_numpy(values) for name, values in section(arrays, f"{prefix}.").items()}
    module.eval().load_state_dict(state)
