"""A ROVAE's votes and posterior as JSON values and arrays, and back."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import nn

from unbraid.data.errors import InputError
from unbraid.data.tables.table import MARK
from unbraid.data.votes.sets import Choices, Comparisons
from unbraid.guides import ROVAEGuide
from unbraid.inference.ranking.features.cross_fitting import fold_encoders
from unbraid.inference.ranking.infer import Story, restore
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.svi.checkpoints import section, snapshot
from unbraid.rovae.encoders import Encoders
from unbraid.rovae.no_votes import standard_scores
from unbraid.rovae.spec import ROVAESpec
from unbraid.rovae.study import Study
from unbraid.saving import migrate, storage
from unbraid.saving.storage import Json

Arrays = dict[str, np.ndarray]

_OF_VOTES = ("pairs", "tie", "annotator", "right_won", "weight", "grade", "probability")


def prefixed(prefix: str, arrays: dict) -> Arrays:
    """`arrays` or tensors, as arrays under longer names."""
    return {f"{prefix}.{name}": np.asarray(values) for name, values in arrays.items()}


def load_module(module: nn.Module, arrays: Arrays, prefix: str) -> None:
    """Give `module` the state that was saved under `prefix`."""
    state = {name: torch.from_numpy(values) for name, values in section(arrays, f"{prefix}.").items()}
    module.eval().load_state_dict(state)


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
    return values, arrays | prefixed("per_vote", study.per_vote) | prefixed("per_item", study.per_item)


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


def of_encoders(encoders: Encoders, guide: nn.Module) -> Arrays:
    """The networks that read items. Their copy of `guide` is saved only if that has since been trained."""
    arrays = {"features": encoders.encoded} | prefixed("fold_encoders", snapshot(encoders.folds))
    fitted = snapshot(encoders.guide)
    now = snapshot(guide)
    if {name: t.shape for name, t in fitted.items()} != {name: t.shape for name, t in now.items()}:
        raise InputError("guide_ has other parts than those that were fitted. Fit again, or call use_guide.")
    if not all(torch.equal(fitted[name], now[name]) for name in fitted):
        arrays |= prefixed("fitted_guide", fitted)
    return arrays


def encoders_from(arrays: Arrays, guide: ROVAEGuide, device: torch.device) -> Encoders:
    """The inverse of `of_encoders`."""
    encoders = Encoders(copy.deepcopy(guide), arrays["features"])
    if section(arrays, "fitted_guide."):
        load_module(encoders.guide, arrays, "fitted_guide")
    if section(arrays, "fold_encoders."):
        encoders = replace(encoders, folds=fold_encoders(guide.features).to(device))
        load_module(encoders.folds, arrays, "fold_encoders")
    return encoders


def posterior_from(
    arrays: Arrays,
    engine: str,
    story: Story,
    votes: Observations,
    trained: np.ndarray,
    encoders: Encoders | None,
) -> Posterior:
    """The inverse of `Posterior.arrays`. Only those of expectation propagation and NUTS have any."""
    if engine == "none":
        return standard_scores(votes, story.device)
    if engine == "svi" and encoders is not None:
        return encoders.posterior(story, votes, trained)
    return migrate.with_story(restore(arrays, engine, story, votes, trained), arrays)
