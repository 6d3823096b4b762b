"""Comparing a user's story with its guide and its parts: what needs a guide, and what has no effect."""

import copy
from collections.abc import Collection

import torch
from torch import nn
from torch.distributions import Transform, biject_to, constraints

from unbraid import models
from unbraid.guides.supplied import MissingSite, SuppliedGuide
from unbraid.inference.ranking.story.outline import Outline


def unguided(
    story: dict, guided: dict, own_parts: Collection[str], own_guide: bool
) -> tuple[list[str], list[str]]:
    """The sites of a `story` that need a guide, and those of the stock guide that do not suit it."""
    surplus = []
    for name, site in {} if own_guide else guided.items():
        of_items = any(plate.name == "items" for plate in site["cond_indep_stack"])
        if site["is_observed"] or (f"encoder_{name}" if of_items else "trust_posterior") in own_parts:
            continue
        if name not in story or story[name]["is_observed"]:
            surplus.append(name)
        elif name == "u":
            surplus += [name] * (_support(story[name]) is not constraints.real)
        elif not of_items and "trust" in own_parts:
            plates = [[plate.name for plate in sites[name]["cond_indep_stack"]] for sites in (story, guided)]
            surplus += [name] * (name != "w" or plates[0] != plates[1])
    continuous = [
        k for k, site in story.items() if not site["is_observed"] and not _support(site).is_discrete
    ]
    return [name for name in continuous if name not in guided or name in surplus], surplus


def _support(site: dict) -> constraints.Constraint:
    support = site["fn"].support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def supplied_guide(
    joint: models.JointModel, sites: dict, missing: list[str], surplus: list[str], n_votes: int
) -> SuppliedGuide:
    """A guide for the sites `missing`, from a run of the story `joint`."""
    found = {}
    for name in missing:
        site = sites[name]
        level = joint.levels[name]
        support = copy.copy(_support(site))
        for bound, value in vars(support).items() if level != "shared" else ():
            if isinstance(value, torch.Tensor) and value.dim():  # a batch has other rows than this run
                vars(support)[bound] = value[0]
        onto_support: Transform = biject_to(support)
        shape = torch.Size(onto_support.inverse_shape(site["value"].shape))
        if level == "shared":
            found[name] = MissingSite(
                level, shape, onto_support, site["fn"].event_dim, site["cond_indep_stack"]
            )
        else:
            found[name] = MissingSite(level, shape[1:], onto_support, len(shape) - 1)
    return SuppliedGuide(found, surplus, n_votes)


def idle_parts(
    model: nn.Module, joint: models.JointModel, shape: Outline, own_parts: Collection[str], featureless: bool
) -> list[str]:
    """Sentences on what the user gave that cannot affect the scores."""
    found = [
        f"The story's votes do not depend on the column {name!r}."
        for name in shape.unread
        if featureless or name not in shape.of_items
    ]
    for name in joint.idle:
        if name != "v" and (featureless or joint.levels[name] == "vote"):
            found.append(f"No vote depends on the latent {name!r}, so it cannot affect the scores.")
    for path in own_parts:
        root = path.partition(".")[0]
        if featureless and not hasattr(model, root):
            found.append(f"The part {path!r} belongs to the guide, which this fit does not use.")
        elif featureless and root in ("decoder", "likelihood", "rescale_u"):
            found.append(f"The part {path!r} has no effect without features.")
        elif root.startswith("prior_") and (
            root not in shape.called or (featureless and root == "prior_v" and "v" in joint.idle)
        ):
            found.append(f"The story's scores and votes never use the part {path!r}.")
    return found
