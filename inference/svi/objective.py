"""The loss: a Pyro ELBO on a model and a guide, broken down by sample site."""

import copy
import warnings
from collections.abc import Callable, Hashable

import pyro
import torch
from pyro import poutine
from pyro.infer import ELBO, TraceEnum_ELBO
from pyro.poutine.runtime import effectful
from torch import Tensor, nn

from unbraid.inference.programs import dry_run, own_parameters, plate_nesting, traces
from unbraid.inference.svi.plain_sum import plain_terms
from unbraid.inference.types import Batch, Program, Site, Terms


class Objective(nn.Module):
    """The negative ELBO as a module that owns the parameters of its model and guide.

    Calling it on a batch returns Pyro's differentiable loss and the loss's named terms, which are
    detached. A latent's term is its scaled log q - log p, and an observed site's is its scaled
    negative log likelihood. Sites that the model's own enumeration joins share one term. With the
    default ELBO the terms add up to the loss.

    Args:
        model, guide: Pyro programs that take a batch as keywords.
        max_plate_nesting: How deeply their plates nest. By default the first batch shows it.
        shortcut: Add the terms up directly, as a CUDA graph needs, wherever `adds_up` allows it.
        elbo: Any of Pyro's ELBOs, in place of `TraceEnum_ELBO`.
        num_particles: Draws that the default ELBO averages over.
    """

    def __init__(
        self,
        model: Program,
        guide: Program,
        max_plate_nesting: int | None = None,
        shortcut: bool = False,
        *,
        elbo: ELBO | None = None,
        num_particles: int = 1,
    ) -> None:
        super().__init__()
        self.model, self.guide = model, guide
        self.max_plate_nesting, self.shortcut = max_plate_nesting, shortcut
        self.elbo, self.num_particles = copy.copy(elbo), num_particles  # an ELBO stores what it guesses
        self._verdicts: dict[Hashable, bool] = {}

    def forward(self, **batch: object) -> tuple[Tensor, Terms]:
        """Evaluate the negative ELBO.

        Args:
            **batch: The keywords of the model and the guide.

        Returns:
            The differentiable loss, and its detached terms by name.
        """
        plain = self.shortcut and self.adds_up(batch)
        with own_parameters(self):
            return self._plain_loss(batch) if plain else self._pyro_loss(batch)

    def adds_up(self, batch: Batch) -> bool:
        """Whether the plain sum has Pyro's value and gradient.

        Args:
            batch: The keywords to try it on. Each form of batch is tried once.

        Returns:
            True if a CUDA graph may hold the plain sum.
        """
        form = batch_form(batch)
        if form not in self._verdicts:
            self._verdicts[form] = self.elbo is None and self.num_particles == 1 and self._sums_agree(batch)
        return self._verdicts[form]

    def _nesting(self, batch: Batch) -> int:
        if self.max_plate_nesting is None:
            with dry_run(self), torch.no_grad(), poutine.block():
                self.max_plate_nesting = plate_nesting(*traces(self.model, self.guide, batch))
        return self.max_plate_nesting

    def _pyro_loss(self, batch: Batch) -> tuple[Tensor, Terms]:
        elbo = self.elbo or TraceEnum_ELBO(
            self.num_particles, self._nesting(batch), strict_enumeration_warning=False
        )
        like = next(self.parameters(), torch.empty(0))
        with torch.enable_grad(), warnings.catch_warnings(), _Marks(like) as marks:
            warnings.filterwarnings("ignore", "Converting a tensor with requires_grad")  # a mark, in a check
            if hasattr(elbo, "differentiable_loss"):
                loss = elbo.differentiable_loss(self.model, self.guide, **batch)
            else:
                loss = self._from_gradients(elbo, batch, marks)
            terms = marks.terms(loss)
        return loss if torch.is_grad_enabled() else loss.detach(), terms

    def _from_gradients(self, elbo: ELBO, batch: Batch, marks: "_Marks") -> Tensor:
        """A differentiable loss from an ELBO that offers only `loss_and_grads`, such as `RenyiELBO`."""

        def model(**batch: object) -> object:
            effectful(lambda: None, type="param")(name="trainable")  # or the ELBO would skip its backward
            return self.model(**batch)

        earlier = {parameter: parameter.grad for parameter in self.parameters()}
        self.zero_grad()
        value = elbo.loss_and_grads(model, self.guide, **batch)
        leaves = [*earlier, *marks.ones.values()]
        slopes = [((leaf - leaf.detach()) * leaf.grad).sum() for leaf in leaves if leaf.grad is not None]
        for parameter, grad in earlier.items():
            parameter.grad = grad
        return value + torch.stack(slopes).sum()

    def _plain_loss(self, batch: Batch) -> tuple[Tensor, Terms]:
        terms = plain_terms(self.model, self.guide, batch, self._nesting(batch))
        return torch.stack(list(terms.values())).sum(), {name: term.detach() for name, term in terms.items()}

    def _sums_agree(self, batch: Batch) -> bool:
        def run(loss_of: Callable[[Batch], tuple[Tensor, Terms]]) -> list[Tensor]:
            with dry_run(self), own_parameters(self), torch.enable_grad(), pyro.validation_enabled(False):
                loss = loss_of(batch)[0]
                parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
                return [loss.detach(), *torch.autograd.grad(loss, parameters, materialize_grads=True)]

        right, *gradients = run(self._pyro_loss)
        try:
            value, *slopes = run(self._plain_loss)
        except (RuntimeError, KeyError, ValueError):  # a program that the sum does not foresee
            return False
        noise = 1e-5 * max(gradient.norm() for gradient in gradients)
        return bool(torch.isclose(value, right, rtol=1e-4)) and all(
            (slope - gradient).norm() <= 1e-2 * gradient.norm() + noise
            for slope, gradient in zip(slopes, gradients, strict=True)
        )


def batch_form(batch: Batch) -> Hashable:
    """What two batches must share to take the same path through a program: all but their numbers."""

    def form(value: object) -> Hashable:
        if isinstance(value, Tensor):
            return value.shape
        if isinstance(value, float):  # a CUDA graph holds it as a tensor
            return torch.Size()
        if isinstance(value, int | str | None):
            return value
        return type(value).__name__

    return tuple((name, form(value)) for name, value in batch.items())


class _Marks(poutine.messenger.Messenger):
    """Scales each site by a 1 of its own. The loss is linear in it, so its slope is the site's term.

    That reads the terms off any ELBO, with no second evaluation of a density.
    """

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.like = like
        self.ones: Terms = {}
        self.auxiliary: dict[str, bool] = {}

    def _pyro_sample(self, site: Site) -> None:
        if poutine.util.site_is_subsample(site):
            return
        name = site["name"]
        if name not in self.ones:
            self.ones[name] = self.like.new_ones((), requires_grad=True)
        site["scale"] = site["scale"] * self.ones[name]
        self.auxiliary.pop(name, None)  # so that the model's order counts, and not the guide's
        self.auxiliary[name] = site["infer"].get("is_auxiliary", False)

    def terms(self, loss: Tensor) -> Terms:
        names = sorted(self.auxiliary, key=self.auxiliary.__getitem__)
        ones = [self.ones[name] for name in names]
        slopes = torch.autograd.grad(loss, ones, retain_graph=True, allow_unused=True)
        return {name: slope for name, slope in zip(names, slopes, strict=True) if slope is not None}
