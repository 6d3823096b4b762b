"""The scores as a Bayesian regression on features, with every vote counted once. It is not in the paper.

Eq. 6 trains the encoder as a point estimate and weights the votes by `alpha`, so its q(u | x) says little
about how wrong a score may be. This model supplies what is missing: a prior on the score head, and a
residual for each item.
"""

from collections.abc import Sequence

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from unbraid.models.priors import SharpnessPrior
from unbraid.models.rovae.families import FamilyNormal
from unbraid.models.rovae.parameters import ParameterPrior
from unbraid.models.rovae.trust_component import Trust
from unbraid.models.rovae.votes import weighted

_ALL = slice(None)


def stock_margin(u: Tensor, pairs: Tensor, vote: Tensor | None) -> Tensor:
    """The first item's lead over the second. For choices among several, each item's lead over the first."""
    if vote is not None and vote.dim() == 2:
        return u[..., pairs] - u[..., pairs[:, :1]]
    return u[..., pairs[:, 0]] - u[..., pairs[:, 1]]


class ScoreModel(nn.Module):
    """u = h · weights + a residual. An item with many votes follows its votes, and a new one its features.

    This is the stock story in the form that expectation propagation fits. It takes `h`, the items'
    features in standard units, and the votes as `JointModel` does. Nothing is scaled, so any of Pyro's
    inference gives the true posterior.
    """

    def __init__(self, prior: "ScorePrior", trust: Trust, effect_scales: Sequence[float] = ()) -> None:
        super().__init__()
        self.prior = prior
        self.trust = trust
        prior.inform(trust)
        self.prior_effect = ParameterPrior([0.0] * len(effect_scales), list(effect_scales))

    def forward(
        self,
        h: Tensor,
        pairs: Tensor,
        vote: Tensor | None = None,
        annotator: Tensor | None = None,
        vote_covariates: Tensor | None = None,
        **strengths: Tensor,
    ) -> None:
        """Sample the weights and the scores, and observe the votes."""
        prior_weights = self.prior()[0]
        explained = h.new_zeros(len(h))
        if h.shape[1]:
            weights = pyro.sample("weights", prior_weights.to_event(1))
            explained = (h * weights).sum(-1)
        with pyro.plate("items", len(h), device=h.device):
            u = pyro.sample("u", self.prior.residuals(h, explained, self.prior.log_spread.exp()))
        margin = stock_margin(u, pairs, vote)
        if vote_covariates is not None:
            effect = pyro.sample("effect", self.prior_effect().to_event(1))
            margin = margin + (vote_covariates * effect).sum(-1)
        self.observe(margin, vote, annotator, **strengths)

    def observe(
        self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, vote_weight: Tensor | None = None
    ) -> None:
        """Observe the votes, each `vote_weight` times."""
        with weighted(vote_weight):
            self.trust(margin, vote, annotator, 1.0)


class ScorePrior(nn.Module):
    """How much of the scores' variance lies with each feature, and with the residual. All of it is learned.

    The features are the encoder's own score, and then the principal components of a table, whose
    shares follow a power of their `eigenvalues`. At the power 1 that is ridge regression.
    Without features, the components are those of the design: groups of items that mostly meet each other.
    The eigenvalue 1 marks the rungs of a ladder, which have a scale of their own. `n_items` sorted scores
    stray from their rungs by chance, which sets a floor under the other components.
    `spread` is the standard deviation of the scores. It stays 1 if the trust component has its own scale.

    The items of one of the `families`, such as copies of a row, share a part of their residuals. So
    together they say little more about the weights than one item does.
    """

    log_eigenvalues: Tensor
    families: Tensor | None

    def __init__(
        self,
        encoder: bool,
        eigenvalues: Tensor,
        learn_spread: bool,
        families: Sequence[int] = (),
        n_items: int = 1,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.n_items = n_items
        self.register_buffer("log_eigenvalues", eigenvalues.log())
        self.share_logits = nn.Parameter(torch.zeros(encoder + bool(len(eigenvalues)) + 1))
        self.raw_power = nn.Parameter(torch.zeros(()))
        self.log_spread = nn.Parameter(torch.zeros(()), requires_grad=learn_spread)
        self.prior_share_logits = ParameterPrior()
        self.prior_raw_power = ParameterPrior()
        self.prior_log_spread = ParameterPrior()
        self.design = len(eigenvalues) > 0 and not encoder
        self.ladder = self.design and bool(self.rungs.any())
        if self.ladder:
            self.raw_design_scale = nn.Parameter(torch.zeros(()))
            self.prior_raw_design_scale = ParameterPrior()
            self.leverage_power = nn.Parameter(torch.ones(()))
            self.prior_leverage_power = ParameterPrior(1.0)
        self.register_buffer("families", None, persistent=False)
        if len(set(families)) < 0.9 * len(families):  # a few twins cannot mislead, and come by chance
            self.families = torch.tensor(families)
            self.logit_family_share = nn.Parameter(torch.zeros(()))
            self.prior_logit_family_share = ParameterPrior(0.0, 2.0)

    def inform(self, trust: nn.Module) -> None:
        """Tell the priors of a trust component whether the items stand on a ladder."""
        for part in trust.modules():
            if isinstance(part, SharpnessPrior):
                part.on_ladder = self.ladder

    @property
    def rungs(self) -> Tensor:
        """Which of the design's components hold the rungs of a ladder."""
        return self.log_eigenvalues == 0

    def shares_in_use(self) -> list[str]:
        """The names of the parameters that `shares` depends on."""
        unused = ["log_spread"]
        if len(self.share_logits) == 1:
            unused.append("share_logits")
        if len(self.log_eigenvalues) < 2:
            unused.append("raw_power")
        return [name for name, _ in self.named_parameters() if name not in unused]

    def shares(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights' means and variances, and the residual's variance, for scores with a spread of 1.

        The encoder's score is known to point the right way, so its share lies in the mean of its weight.
        """
        groups = (2 * self.share_logits).softmax(0)
        first = int(self.encoder)
        components = groups[first] * ((1 + self.raw_power / 2) * self.log_eigenvalues).softmax(0)
        if self.ladder:  # a ladder can be many times longer than the margins within which votes are in doubt
            components = components * (4 * self.raw_design_scale * self.rungs).exp()
            by_chance = (components * self.rungs).sum() * self.log_eigenvalues.exp() / self.n_items
            components = components + ~self.rungs * by_chance
        means = torch.cat([groups[:first].sqrt(), torch.zeros_like(components)])
        return means, torch.cat([torch.full_like(groups[:first], 0.05**2), components]), groups[-1]

    def forward(self) -> tuple[dist.Normal, Tensor]:
        """The prior of the weights, and the standard deviation of the residual."""
        means, variances, residual = self.shares()
        spread = self.log_spread.exp()
        return dist.Normal(spread * means, spread * variances.sqrt()), spread * residual.sqrt()

    def residuals(
        self, h: Tensor, explained: Tensor, spread: Tensor | float = 1.0, items: Tensor | slice = _ALL
    ) -> FamilyNormal:
        """The scores of the fitted `items`, around what their features `h` have `explained`.

        The design places an item to within a few rungs, and these lie far apart at a ladder's ends.
        An item that has no place in the design could stand wherever the others do.
        """
        variance = spread**2 * self.shares()[2]
        if self.families is not None:
            families = self.families[items].unique(return_inverse=True)[1]
            return FamilyNormal(explained, variance, families, self.logit_family_share.sigmoid())
        if self.ladder:
            variance = variance * ((1 + h.square() @ self.rungs.to(h)) / 2) ** self.leverage_power
        if self.design:
            placed = h.any(1)
            of_others = explained.square().sum(-1, keepdim=True) / placed.sum().clamp(min=1)
            variance = variance + ~placed * of_others
        return FamilyNormal(explained, variance)

    def log_marginal(self, t: Tensor, h: Tensor) -> Tensor:
        """log p(t | h) for standardised scores `t`, up to a constant, with the weights integrated out."""
        _, variances, residual = self.shares()
        given, components = self._components_given(t, h)
        explained = given + h[:, int(self.encoder) :] @ components.mean
        prior = dist.Normal(0.0, variances[int(self.encoder) :].sqrt())
        of_weights = prior.log_prob(components.mean) + components.scale.log()
        used_up = min(max(len(t) - len(components.mean), 0), 2)  # by standardising
        return (
            self.residuals(h, explained).log_prob(t).sum() + of_weights.sum() + used_up * residual.log() / 2
        )

    def weights_given(self, t: Tensor, h: Tensor) -> Tensor:
        """A draw of the weights that `log_marginal` integrates out."""
        return torch.cat([self.shares()[0][: int(self.encoder)], self._components_given(t, h)[1].sample()])

    def _components_given(self, t: Tensor, h: Tensor) -> tuple[Tensor, dist.Normal]:
        """The encoder's part of `t`, and the posterior of the other weights.

        Those are independent, because the columns are orthogonal. Families of unequal size make that an
        approximation, which errs towards a larger residual.
        """
        means, variances, residual = self.shares()
        first = int(self.encoder)
        given = h[:, :first] @ means[:first]
        columns = h[:, first:].T
        residuals = self.residuals(h, given)
        information = columns.square().sum(1) / residual
        if self.families is not None:
            shared = residuals.family_mean(columns)
            information = (columns - shared).square().sum(1) / residuals.within
            information = information + shared.square() @ (1 / residuals.between)
        variance = 1 / (1 / variances[first:] + information)
        pull = columns @ residuals.precision_times(t - given)
        return given, dist.Normal(variance * pull, variance.sqrt())
