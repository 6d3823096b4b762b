"""What a trust component is: the part of ROVAE's story that turns margins into votes."""

from collections.abc import Callable, Mapping

from torch import Tensor

from unbraid.networks.assembly import Assembly

#: Values by site name. The first axis counts draws, and is 1 for a single value.
Latents = Mapping[str, Tensor]


def _steps_up_to(kind: type, name: str) -> int:
    """How far above `kind` the class stands that defines `name`."""
    return next(steps for steps, base in enumerate(kind.__mro__) if name in vars(base))


class Trust(Assembly):
    """How a margin `u_left - u_right` becomes a vote. A subclass writes `forward`, and that is enough.

    Chances, `p_wrong` and trust scores all follow from running `forward`. The other methods are optional.
    `closed_form`, `for_scores` and `has_scale` hold for one story alone, so a class that rewrites
    `forward` does not inherit them.

    A latent inside the plate of the votes is a vote's own. Any other is `shared`, as reliabilities are.
    """

    #: Whether `vote` may be 2, for a tie.
    ties = False
    #: Whether the story tells left from right, so that a pair's order must owe nothing to its outcome.
    sided = False
    #: In how many strengths a vote can be won. Each grade above the first adds 3 to `vote`.
    n_grades = 1

    def __init_subclass__(cls) -> None:
        for name in ("closed_form", "for_scores", "has_scale"):
            if _steps_up_to(cls, name) > _steps_up_to(cls, "forward"):
                setattr(cls, name, getattr(Trust, name))

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        """Observe the site "vote": 1 if the first item won, 0 if the second did, and 2 for a tie.

        A further parameter gets the votes' column of that name, which `fit` has as `vote_extra`.
        """
        raise NotImplementedError

    def variables(self, latents: Latents, annotator: Tensor | None, shared: Latents) -> dict[str, Tensor]:
        """What to report about each vote, by name, from draws of its own `latents`.

        If this names nothing, the trust score `s` is reported: the slope of the log odds in the margin.
        """
        return {}

    def annotator_variables(self, shared: Latents) -> dict[str, Tensor]:
        """What to report about each annotator, by name, from draws of the `shared` latents."""
        return {}

    def careful(self, shared: Latents) -> Latents:
        """The shared latents of careful judges, whose chances `ROVAE.compare` gives."""
        return shared

    def closed_form(
        self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents
    ) -> Tensor | None:
        """p(vote | margin, shared) for `(rows, votes)` margins, if a formula can spare the integration."""
        return None

    def for_scores(self, sharpness: float, ties: bool, sides: bool) -> "Trust":
        """This component as `ScoreModel` uses it. It is called on a copy, and may change it.

        `sharpness` is where a learned scale starts, for scores with a spread of 1. `ties` and `sides`
        say whether annotators can be told apart by how they use these.
        """
        return self

    def has_scale(self) -> bool:
        """Whether it learns how sharply votes follow margins. If not, the scores' spread is learned."""
        return False


class FunctionTrust(Trust):
    """A plain function or module as a trust component."""

    def __init__(self, story: Callable[..., object]) -> None:
        super().__init__()
        self.story = story

    def forward(
        self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float, **columns: Tensor
    ) -> None:
        self.story(margin, vote, annotator, alpha, **columns)


def as_trust(part: Callable[..., object]) -> Trust:
    """`part` as a `Trust`."""
    return part if isinstance(part, Trust) else FunctionTrust(part)


def per_vote(annotator: Tensor | None, values: Tensor) -> Tensor:
    """For each vote, the value of its annotator."""
    return values if annotator is None else values[..., annotator]
