"""Training the networks on a user's story: the guide that it lacks, and the handlers that SVI then needs."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyro
from pyro import poutine
from torch import nn

from unbraid.data.errors import InputError
from unbraid.guides.rovae import ENCODED_SCORE, SuppliedROVAEGuide
from unbraid.guides.supplied import MissingSite, suits
from unbraid.inference.discrete import is_discrete
from unbraid.inference.ranking.story.dependence import plates
from unbraid.inference.ranking.story.outline import Outline


def unguided(
    story: dict, guided: dict, own_parts: Collection[str], own_guide: bool
) -> tuple[list[str], list[str]]:
    """The sites of a `story` that need a guide, and those of the stock guide that do not suit it.

    Args:
        story, guided: The sites of the joint density, and those of the guide.
        own_parts: The paths of the user's own parts.
        own_guide: Whether the user wrote the guide, so that none of its sites may be hidden.
    """
    surplus = []
    if not own_guide:
        surplus = [name for name, site in guided.items() if _is_surplus(site, story, own_parts)]
    missing = []
    for name, site in _latents_as_written(story).items():
        if site["infer"].get("enumerate") and (own_guide or "votes" in plates(site)):
            continue  # the objective sums it out
        if name not in guided or name in surplus:
            missing.append(name)
    return missing, surplus


def supplied_guide(shape: Outline, missing: list[str], surplus: list[str]) -> SuppliedROVAEGuide:
    """A guide for the sites `missing` of the story that has this `shape`."""
    joint = shape.joint
    latents = _latents_as_written(shape.sites)
    found = {}
    returned = {}
    for name in missing:
        site = latents[name]
        if is_discrete(site) and shape.beyond_nuts:
            raise InputError(shape.beyond_nuts)
        found[name] = MissingSite.of(site, joint.levels[site["name"]])
        if site["name"] in joint.returned:
            returned[name] = joint.returned[site["name"]]
    follows_scores = "u" in surplus and shape.sites["u"]["is_observed"]
    return SuppliedROVAEGuide(found, surplus, len(shape.votes), returned, follows_scores)


@contextmanager
def with_supplied(guide: nn.Module) -> Iterator[None]:
    """The block in which SVI trains `guide`, which may have been supplied with sites."""
    if not hasattr(guide, "supplied"):
        yield
        return
    with _FollowScores():
        yield


class _FollowScores(poutine.messenger.Messenger):
    """A handler that fits the encoder's q(u) to scores that the story computes from other latents."""

    def __init__(self) -> None:
        super().__init__()
        self.encoded: Any = None

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] == ENCODED_SCORE:
            self.encoded = msg["infer"]["posterior"]
        elif "scores" in msg["infer"] and self.encoded is not None:
            encoded, self.encoded = self.encoded, None
            pyro.factor("encoder_u", encoded.log_prob(msg["infer"]["scores"].detach()))


def _is_surplus(site: dict, story: dict, own_parts: Collection[str]) -> bool:
    """Whether a site of the guide comes from a stock part that does not suit the story."""
    name = site["name"]
    of_items = "items" in plates(site)
    part = f"encoder_{name}" if of_items else "trust_posterior"
    if site["is_observed"] or part in own_parts:
        return False
    if name not in story or story[name]["is_observed"]:
        return True
    if of_items:
        return not suits(site, story[name])
    if "trust" in own_parts:
        return name != "w" or plates(story[name]) != plates(site)
    return False


def _latents_as_written(sites: Mapping[str, dict]) -> dict[str, dict]:
    """The latents under the names that the story itself gives them."""
    return {site.get("written", name): site for name, site in sites.items() if not site["is_observed"]}
