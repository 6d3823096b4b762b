"""A ROVAE's votes and posterior as JSON values and arrays, and back."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.distributions import biject_to

from unbraid.data.batches import to_device
from unbraid.data.votes.choices import Choices
from unbraid.data.votes.resolved import Votes
from unbraid.inference.ranking.ep.fit_ep import score_model
from unbraid.inference.ranking.features.score_features import ScoreFeatures
from unbraid.inference.ranking.nuts.fit_nuts import lifted
from unbraid.inference.ranking.observations import STOCK_COLUMNS, Observations
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.story.outline import outline
from unbraid.inference.svi.checkpoints import section, snapshot
from unbraid.models import ROVAEModel
from unbraid.rovae.fitting import Story
from unbraid.rovae.plan import Inference
from unbraid.rovae.selection import usable
from unbraid.rovae.spec import ROVAESpec
from unbraid.rovae.study import Study
from unbraid.saving.storage import Json

Arrays = dict[str, np.ndarray]

_OF_VOTES = ("pairs", "tie", "annotator", "right_won", "weight", "grade", "probability")


def prefixed(prefix: str, arrays: dict) -> Arrays:
    """`arrays` or tensors, as arrays under longer names."""
    return {f"{prefix}.{name}": np.asarray(values) for name, values in arrays.items()}


def load_module(module: nn.Module, arrays: Arrays, prefix: str, strict: bool = True) -> None:
    """Give `module` the state that was saved under `prefix`."""
    state = {name: torch.from_numpy(values) for name, values in section(arrays, f"{prefix}.").items()}
    module.eval().load_state_dict(state, strict)


def renamed(arrays: Arrays) -> Arrays:
    return arrays


def of_study(study: Study, data: Observations) -> tuple[dict[str, Json], Arrays]:
    """The votes, and the columns that the story reads."""
    votes = study.votes
    values: dict[str, Json] = {"item_ids": votes.item_ids, "annotators": votes.annotators, "extra": []}
    arrays = {name: getattr(votes, name) for name in _OF_VOTES if getattr(votes, name) is not None}
    if votes.extra is not None:
        coded = [pd.factorize(votes.extra[name]) for name in votes.extra]
        values["extra"] = [
            [name, texts.tolist()] for name, (_, texts) in zip(votes.extra, coded, strict=True)
        ]
        arrays["extra"] = np.array([codes for codes, _ in coded], np.int32)
    if study.choices is not None:
        arrays |= {"shown": study.choices.shown, "rank": study.choices.rank}
    own = {
        name: column
        for name, column in data.per_vote.items()
        if name == "vote_covariates" or name not in STOCK_COLUMNS
    }
    return values, arrays | prefixed("per_vote", own) | prefixed("per_item", data.per_item)


def study_from(values: dict[str, Json], arrays: Arrays, kind: Json) -> Study:
    """The inverse of `of_study`. `kind` is that of the choices, if any."""
    coded = zip(values["extra"], arrays.get("extra", ()), strict=True)
    extra = {name: np.array([*texts, None], dtype=object)[codes] for (name, texts), codes in coded}
    votes = Votes(
        **{name: arrays.get(name) for name in _OF_VOTES},  # type: ignore[arg-type]
        annotators=values["annotators"],
        item_ids=values["item_ids"],
        extra=pd.DataFrame(extra, dtype=object) if extra else None,
    )
    if not kind:
        return Study(votes)
    lines = np.arange(len(votes))
    return Study(
        votes,
        Choices(
            votes.item_ids, arrays["shown"], arrays["rank"], kind, lines, votes.annotator, votes.annotators
        ),
    )


def of_posterior(posterior: Posterior) -> Arrays:
    """Everything that an engine found. The posterior of SVI is the guide, and needs nothing."""
    if posterior.engine == "svi":
        return {}
    state = {k: v for k, v in snapshot(posterior.joint or posterior.model).items() if ".decoder." not in k}
    arrays = (
        prefixed("story", state) | prefixed("numbers", posterior.numbers) | prefixed("draws", posterior.draws)
    )
    if posterior.features is not None:
        del arrays["numbers.h"]  # it is among the features
        arrays |= prefixed("score_features", vars(posterior.features))
    return arrays


def inference_from(values: dict[str, Json], arrays: Arrays) -> Inference:
    """The engine of a saved fit."""
    return Inference(**values["inference"])


def story_from(
    model: ROVAEModel,
    spec: ROVAESpec,
    weights: dict[str, float],
    study: Study,
    arrays: Arrays,
    inference: Inference,
    device: torch.device,
) -> Story:
    """The story on its saved votes."""
    columns = Observations(
        section(arrays, "per_vote."), len(study.votes.item_ids), section(arrays, "per_item.")
    )
    trained = usable(study.votes, spec.ties) & ~arrays["held_out"]
    return Story(model, spec, weights, study, columns, trained, device, inference)


def posterior_from(values: dict[str, Json], arrays: Arrays, story: Story) -> Posterior | None:
    """The inverse of `of_posterior`."""
    if not story.own_posterior:
        return None
    data = story.data
    device = story.device
    numbers = section(arrays, "numbers.")
    features = None
    if found := section(arrays, "score_features."):
        features = ScoreFeatures(**found)
        numbers["h"] = features.h
    model: nn.Module
    if "mean" in numbers:
        model = score_model(
            story.trust, features is not None, numbers["eigenvalues"], data, bool(story.spec.learn_spread)
        )
        load_module(model.to(device), arrays, "story")
    else:
        joint = story.joint(numbers["eigenvalues"] if numbers["h"].size else None)
        outline(joint, data.take(story.trained), to_device(numbers["h"], device))
        load_module(joint, arrays, "story", strict=False)
        centres = {
            path: torch.as_tensor(value, device=device) for path, value in section(numbers, "centre.").items()
        }
        model = lifted(joint, list(centres), centres)
    engine = story.inference.engine
    posterior = Posterior(
        engine, model, data, story.trained, numbers, section(arrays, "draws."), device, features
    )
    return _with_free_draws(posterior, section(arrays, "free_draws."))


def _with_free_draws(posterior: Posterior, free: Arrays) -> Posterior:
    """`posterior` with these unconstrained draws of its shared latents, each mapped onto its support."""
    if not free:
        return posterior
    draws = {}
    for name, site in posterior.trust_sites[0].items():
        draws[name] = biject_to(site["fn"].support)(posterior.tensor(free[name])).cpu().numpy()
    return replace(posterior, draws=draws)


def draws_for(n_annotators: int) -> int:
    """How many draws stand for a guide's belief about the annotators."""
    return int(np.clip(2e7 / max(n_annotators, 1), 200, 2000))
