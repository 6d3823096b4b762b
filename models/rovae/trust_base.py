"""What a trust component is asked, and the answers that follow from running its own sample sites."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import pyro
import torch
from pyro import poutine
from pyro.distributions import MaskedDistribution
from torch import Tensor
from torch.distributions import Distribution

from unbraid.networks.assembly import Assembly

#: Values by site name. The first axis counts draws, and is 1 for a single value.
Latents = Mapping[str, Tensor]

INTERVAL = (0.05, 0.95)
_FINEST, _WIDEST = 0.003, 300.0  # of the margins at which a vote's probability is tabulated
_CLOSED_FORMS = (
    "closed_form chance log_chance columns for_scores has_scale p_wrong_after sharpness stand_in".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class VoteLatents:
    """The posterior of each vote's own latents, such as `w`.

    `draw(n)` gives `(n, votes)` values by name. `distributions` has those that are known in closed form.
    """

    draw: Callable[[int], Latents]
    distributions: Mapping[str, Distribution]


class Trust(Assembly):
    """How a margin `u_left - u_right` becomes a vote. A subclass writes `forward`, and that is enough.

    Every other method answers a question by running `forward`, so its numbers follow from the story.
    A subclass may override one with a closed form, or to add outputs. Closed forms belong to the story
    they were derived for: a class that rewrites `forward` goes back to the general answers.

    A latent inside the plate of the votes is a vote's own. Any other is `shared`, as reliabilities are.
    Margins have the shape `(rows, votes)`.
    """

    #: Whether `vote` may be 2, for a tie.
    ties = False
    #: Whether the story tells left from right, so that a pair's order must owe nothing to its outcome.
    sided = False
    #: In how many strengths a vote can be won. Each grade above the first adds 3 to `vote`.
    n_grades = 1
    #: At how many quantiles a vote's own latents are integrated out, and at how many margins.
    resolution = (64, 1025)

    def __init_subclass__(cls) -> None:
        if "forward" in vars(cls):
            for name in _CLOSED_FORMS:
                if name not in vars(cls):
                    setattr(cls, name, getattr(Trust, name))

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        """Observe the site "vote": 1 if the first item won, 0 if the second did, and 2 for a tie."""
        raise NotImplementedError

    def sites(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, given: Latents) -> dict:
        """One run's sample sites, with the latents in `given` held at those values."""
        with pyro.validation_enabled(False), pyro.plate("draws", len(margin), dim=-2, device=margin.device):
            trace = poutine.trace(poutine.condition(self, data=dict(given))).get_trace(
                margin, vote, annotator, 1.0
            )
        nodes = poutine.util.prune_subsample_sites(trace).nodes
        return {name: site for name, site in nodes.items() if site["type"] == "sample"}

    def latent_sites(self, vote: Tensor, annotator: Tensor | None) -> tuple[dict, dict]:
        """The shared sites, and a vote's own sites that are not enumerated, for the first of these votes."""
        with _own_stream(vote):
            found = self.sites(vote.new_ones(1, 1), vote[:1], _take(annotator, slice(1)), {})
        plates = {name: {frame.name for frame in site["cond_indep_stack"]} for name, site in found.items()}
        votes = set().union(*(plates[name] for name in _observed(found))) - {"draws"}
        own = [name for name in found if plates[name] & votes]
        return (
            {name: site for name, site in found.items() if name not in own and not site["is_observed"]},
            {name: found[name] for name in own if _is_drawn(found[name])},
        )

    def can_answer(self, vote: Tensor, annotator: Tensor | None) -> bool:
        """Whether the story scores each vote apart, on rows of margins, and can integrate its latents out.

        That rules out a discrete shared latent, and a continuous one whose prior reads the margin.
        """
        who = None if annotator is None else annotator[:1].repeat(3)
        try:
            shared, own = self.latent_sites(vote, annotator)
            with _own_stream(vote), torch.no_grad():
                near = self.sites(vote.new_ones(2, 3), vote.new_ones(3), who, {})
                drawn = {name: near[name]["value"] for name in (*shared, *own)}
                far = self.sites(-2 * vote.new_ones(2, 3), vote.new_ones(3), who, drawn)
                shapes = {near[name]["fn"].log_prob(near[name]["value"]).shape for name in _observed(near)}
                blind = all(
                    near[k]["fn"].log_prob(v).equal(far[k]["fn"].log_prob(v)) for k, v in drawn.items()
                )
        except (RuntimeError, ValueError, IndexError) as error:
            if "device" in str(error):  # no fault of the story's shape
                raise
            return False
        return shapes == {(2, 3)} and blind and not any(s["fn"].support.is_discrete for s in shared.values())

    def reweighs(self, vote: Tensor, annotator: Tensor | None) -> bool:
        """Whether the story scales or masks its votes, or has a further term. `chance` knows of none."""
        with _own_stream(vote), torch.no_grad():
            found = self.sites(vote.new_ones(1, 1), vote[:1], _take(annotator, slice(1)), {})
        terms = [s for s in found.values() if s["is_observed"] and not s["infer"].get("_deterministic")]
        return len(terms) > 1 or any(
            site["mask"] is not None
            or isinstance(site["fn"], MaskedDistribution)
            or isinstance(site["scale"], Tensor)
            or site["scale"] != 1
            for site in terms
        )

    def reads_vote(self, vote: Tensor, annotator: Tensor | None) -> bool:
        """Whether the story looks at `vote`. One that does not takes the first item for the winner."""
        margin = vote.new_ones(1, 1)
        with _own_stream(vote), torch.no_grad():
            found = self.sites(margin, vote.new_ones(1), _take(annotator, slice(1)), {})
            drawn = {name: site["value"] for name, site in found.items() if not site["is_observed"]}
            other = self.sites(margin, vote.new_zeros(1), _take(annotator, slice(1)), drawn)
        return "vote" in found or any(
            not found[name]["fn"].log_prob(found[name]["value"]).equal(site["fn"].log_prob(site["value"]))
            for name, site in other.items()
        )

    def log_prior(self, vote: Tensor, annotator: Tensor | None, shared: Latents) -> dict[str, Tensor]:
        """The log density of each of the `shared` latents."""
        rows = max((len(value) for value in shared.values()), default=1)
        found = self.sites(vote.new_ones(rows, 1), vote[:1], _take(annotator, slice(1)), shared)
        return {name: found[name]["fn"].log_prob(value) for name, value in shared.items()}

    def likelihood(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, given: Latents) -> Tensor:
        """p(vote | margin, given), with any enumerated latent summed out."""
        found = poutine.enum(self.sites, first_available_dim=-3)(margin, vote, annotator, given)
        terms = [s for name, s in found.items() if name in _observed(found) or "_enumerate_dim" in s["infer"]]
        joint = sum(site["fn"].log_prob(site["value"]) for site in terms)
        return (joint + torch.zeros_like(margin)).reshape(-1, *margin.shape).exp().sum(0)

    def particles(self, vote: Tensor, annotator: Tensor | None, shared: Latents, levels: Tensor) -> Latents:
        """The votes' own latents at the quantiles `levels` of their priors: `(levels, votes)` values."""
        own = self.latent_sites(vote, annotator)[1]
        found = self.sites(vote.new_ones(1, len(vote)), vote, annotator, shared)
        return {name: quantiles(found[name]["fn"], levels, order) for order, name in enumerate(own)}

    def given_particles(
        self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents, particles: Latents
    ) -> Tensor:
        """`likelihood` at each of the `particles`: `(particles, rows, votes)`."""
        count = len(next(iter(particles.values())))
        given = {name: value.repeat_interleave(len(margin), 0) for name, value in particles.items()}
        given |= {k: v if len(v) == 1 else torch.cat([v] * count) for k, v in shared.items()}
        return self.likelihood(margin.repeat(count, 1), vote, annotator, given).view(count, *margin.shape)

    def closed_form(
        self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents
    ) -> Tensor | None:
        """p(vote | margin, shared) as a formula, if there is one."""
        return None

    def chance(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        """p(vote | margin, shared): the likelihood with all of a vote's own latents integrated out."""
        exact = self.closed_form(margin, vote, annotator, shared)
        if exact is not None:
            return exact
        if not self.latent_sites(vote, annotator)[1]:
            return self.likelihood(margin, vote, annotator, shared)

        n_quantiles, n_margins = self.resolution

        def averaged(margin: Tensor, vote: Tensor, annotator: Tensor | None) -> Tensor:
            particles = self.particles(vote, annotator, shared, even_levels(n_quantiles, margin))
            return self.given_particles(margin, vote, annotator, shared, particles).mean(0)

        kinds, kind = (vote.long() + (0 if annotator is None else 3 * annotator)).unique(return_inverse=True)
        if len(kinds) * n_margins > margin.numel() or any(len(value) > 1 for value in shared.values()):
            return torch.cat(
                [
                    averaged(margin[:, rows], vote[rows], _take(annotator, rows))
                    for rows in torch.arange(len(vote)).split(max(2**16 // len(margin), 1))
                ],
                1,
            )
        # Votes of one kind share a curve, which is cheaper to look up than to integrate again.
        reach = math.asinh(_WIDEST / _FINEST)
        grid = _FINEST * torch.linspace(-reach, reach, n_margins).to(margin).sinh()
        who = None if annotator is None else kinds // 3
        curves = averaged(grid[:, None].expand(-1, len(kinds)), (kinds % 3).to(vote), who).T.flatten()
        place = ((margin / _FINEST).asinh() / reach + 1).clamp(0, 2 - 1e-6) * (n_margins // 2)
        cell = place.long() + n_margins * kind
        return torch.lerp(curves[cell], curves[cell + 1], place.frac())

    def log_chance(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        """The logarithm of `chance`."""
        return (self.chance(margin, vote, annotator, shared) + 1e-30).log()

    def careful(self, shared: Latents) -> Latents:
        """The shared latents of careful judges, whose chances `ROVAE.compare` gives."""
        return shared

    def sharpness(self) -> float | None:
        """The factor on the margin in a trusted vote's logit, if the story has one."""
        return None

    def p_wrong(
        self, margin: Tensor, weight: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents
    ) -> Tensor:
        """The probability that a vote contradicts the true order, by Bayes's rule.

        The belief about its margin, before this vote, is the points `margin` with their `weight`.
        """
        joint = weight * self.chance(margin, vote, annotator, shared).clamp(min=1e-30)
        return (joint * ((margin < 0) == (vote % 3 == 1))).sum(0) / joint.sum(0)

    def p_wrong_after(
        self, margin: Tensor, spread: Tensor, pairs: Tensor, annotator: Tensor | None, shared: Latents
    ) -> Tensor:
        """The same from an encoder that was trained on the votes: its Gaussian margins of the winners."""
        return torch.special.ndtr(-margin / spread)

    def variables(self, latents: Latents, annotator: Tensor | None, shared: Latents) -> dict[str, Tensor]:
        """What follows from draws of the votes' own `latents`, by name.

        This is the trust score `s`: the slope of the vote's log odds in the margin.
        """
        shape = next(iter(latents.values())).shape[:2]
        near = next(iter(latents.values())).new_full(shape, 0.01, dtype=torch.get_default_dtype())
        won, lost = (
            self.likelihood(m, near.new_ones(shape[1]), annotator, {**shared, **latents})
            for m in (near, -near)
        )
        return {"s": (won / lost.clamp(min=1e-30)).log() / 0.01}

    def annotator_variables(self, shared: Latents) -> dict[str, Tensor]:
        """What follows from draws of the `shared` latents, by name, with a value for each annotator."""
        return {}

    def columns(self, own: VoteLatents, annotator: Tensor | None, shared: Latents) -> dict[str, Tensor]:
        """The columns of `ROVAE.trust()`: each variable's mean and 90% interval, and P(s < 1)."""
        columns: dict[str, Tensor] = {}
        for name, draws in self.variables(own.draw(200), annotator, shared).items():
            ordered = draws.sort(0).values
            low, high = (ordered[round(q * len(draws)) - 1 :][:2].mean(0) for q in INTERVAL)
            columns |= {f"{name}_mean": draws.mean(0), f"{name}_low": low, f"{name}_high": high}
            columns |= {"p_ignored": (draws < 1).to(draws).mean(0)} if name == "s" else {}
        return columns

    def for_scores(self, sharpness: float, ties: bool, sides: bool) -> "Trust":
        """This component as `ScoreModel` uses it. It is called on a copy, and may change it.

        `sharpness` is where a learned scale starts, for scores with a spread of 1. `ties` and `sides`
        say whether annotators can be told apart by how they use these.
        """
        return self

    def stand_in(self, n_votes: int) -> "Trust | None":
        """Another component under which to learn how much of the scores the features leave unexplained."""
        return None

    def has_scale(self) -> bool:
        """Whether it learns how sharply votes follow margins. If not, the scores' spread is learned."""
        return False


class FunctionTrust(Trust):
    """A plain function or module as a trust component."""

    def __init__(self, story: Callable[..., object]) -> None:
        super().__init__()
        self.story = story

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        self.story(margin, vote, annotator, alpha)


def as_trust(part: Callable[..., object]) -> Trust:
    """`part` as a component that can answer questions."""
    return part if isinstance(part, Trust) else FunctionTrust(part)


def even_levels(n: int, like: Tensor) -> Tensor:
    """The middles of `n` equal parts of the probabilities, as a column."""
    return (torch.arange(n).to(like)[:, None] + 0.5) / n


def quantiles(distribution: Distribution, levels: Tensor, order: int = 0) -> Tensor:
    """Values of a distribution over `(1, votes)` at `levels`. Those of different `order` are unrelated."""
    with _own_stream(levels, order):
        levels = levels[torch.randperm(len(levels))] if order else levels
        try:
            if not distribution.event_shape:
                return distribution.icdf(levels)
        except NotImplementedError:
            pass  # sorted draws will do
        draw = distribution.rsample if distribution.has_rsample else distribution.sample
        draws = draw((16 * len(levels),))
    draws = draws.reshape(len(draws), -1, *distribution.event_shape)
    if distribution.event_shape:
        return draws[: len(levels)]
    return draws.sort(0).values.gather(0, (levels * len(draws)).long().expand(-1, draws.shape[1]))


def per_vote(annotator: Tensor | None, values: Tensor) -> Tensor:
    """For each vote, the value of its annotator."""
    return values if annotator is None else values[..., annotator]


@contextmanager
def _own_stream(like: Tensor, seed: int = 0) -> Iterator[None]:
    """Repeatable draws on the CPU and on the device of `like`, which leave the caller's as they were."""
    gpus = [like.device] if like.is_cuda else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index or 0].manual_seed(seed)
        yield


def _take(annotator: Tensor | None, rows: Tensor | slice) -> Tensor | None:
    return None if annotator is None else annotator[rows]


def _observed(sites: dict) -> list[str]:
    """The site "vote", or else whatever is observed in its place."""
    return ["vote"] if "vote" in sites else [name for name, site in sites.items() if site["is_observed"]]


def _is_drawn(site: dict) -> bool:
    return not site["is_observed"] and not site["infer"].get("enumerate")
