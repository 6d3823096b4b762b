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
from unbraid.inference.ranking.observations import STOCK_COLUMNS, Observations
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.inference.ranking.story.outline import outline
from unbraid.inference.svi.checkpoints import section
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
    """The inverse of `Posterior.arrays`."""
    if not story.own_posterior:
        return None
    data = story.data
    device = story.device
    eigenvalues = arrays["numbers.eigenvalues"]
    has_features = "score_features.h" in arrays
    if story.inference.engine == "ep":
        model = score_model(story.trust, has_features, eigenvalues, data, bool(story.spec.learn_spread))
        posterior = GaussianPosterior.from_arrays(arrays, model, data, story.trained, device)
        return _with_free_draws(posterior, section(arrays, "free_draws."))
    h = arrays["score_features.h" if has_features else "numbers.h"]
    joint = story.joint(eigenvalues if h.size else None)
    outline(joint, data.take(story.trained), to_device(h, device))
    return SampledPosterior.from_arrays(arrays, joint, data, story.trained, device)


def _with_free_draws(posterior: Posterior, free: Arrays) -> Posterior:
    """`posterior` with these unconstrained draws of its shared latents, each mapped onto its support."""
    if not free:
        return posterior
    draws = {}
    for name, site in posterior.shared_sites.items():
        draws[name] = biject_to(site["fn"].support)(posterior.tensor(free[name])).cpu().numpy()
    return replace(posterior, draws=draws)
