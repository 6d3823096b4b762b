"""Which engine finds the posterior of a story, and why."""

from dataclasses import dataclass

from unbraid.data.errors import InputError, naming, warn

_ENGINES = {
    "ep": "expectation propagation",
    "nuts": "the No-U-Turn sampler",
    "svi": "the guide that SVI trained, whose intervals are too narrow",
    "none": "the prior",
}


@dataclass(frozen=True)
class Plan:
    """The engine of a fit.

    Attributes:
        engine: "ep", "nuts" or "svi", or "none" without votes.
        reason: The end of a sentence that begins with "because".
    """

    engine: str
    reason: str

    def __str__(self) -> str:
        return f"{self.engine}: {_ENGINES[self.engine]}, because {self.reason}."


@dataclass(frozen=True)
class Engine:
    """An engine, and how long it runs.

    Attributes:
        name: "ep" or "nuts".
        most_rounds: Of expectation propagation.
        chains, draws, seed, progress: For NUTS.
    """

    name: str
    most_rounds: int = 1000
    chains: int = 2
    draws: int = 300
    seed: int = 0
    progress: bool = False


def plan(asked: str, *, paper: bool, untrained: bool, beyond_ep: str = "") -> Plan:
    """The engine for a fit. SVI's intervals are too narrow, so it runs only where the user asks for it.

    Args:
        asked: The argument `inference`.
        paper: Whether the objective is the paper's.
        untrained: Whether the user wants the programs without any training.
        beyond_ep: Why expectation propagation cannot fit the story, or "" if it can.
    """
    if paper and asked in ("ep", "nuts"):
        raise InputError(naming("{objective='paper'} is trained by SVI alone. Leave {inference} out."))
    if paper:
        return Plan("svi", "that is the posterior of the paper's objective")
    if asked in ("svi", "nuts"):
        return Plan(asked, f"inference={asked!r} asks for it")
    if untrained and asked == "auto":
        return Plan("svi", "max_steps=0 asks for an untrained model")
    if not beyond_ep:
        return Plan("ep", "it fits this story and is the fastest")
    if asked == "ep":
        warn(naming("{inference='ep'} cannot fit this model:"), f"{beyond_ep}. NUTS runs in its place.")
    return Plan("nuts", beyond_ep)
