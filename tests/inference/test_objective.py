"""`Objective` against stock `TraceEnum_ELBO`, on programs where a plain sum is right and where it is not."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from torch import nn

from unbraid.inference import Objective

PARALLEL = {"enumerate": "parallel"}


class Story(nn.Module):
    """Two switches pick the mean of `x`. `infer` names those that this program draws, and says how."""

    def __init__(self, infer, observes, outside=False, scale=2.0, mask=True):
        super().__init__()
        self.logits = nn.Parameter(torch.randn(2, dtype=torch.float64))
        self.infer, self.observes, self.outside, self.scale, self.mask = infer, observes, outside, scale, mask

    def switch(self, name, index):
        if name not in self.infer:
            return 0
        return pyro.sample(name, dist.Bernoulli(logits=self.logits[index]), infer=dict(self.infer[name]))

    def forward(self, x):
        with poutine.scale(scale=self.scale):
            a = self.switch("a", 0) if self.outside else None
            with pyro.plate("rows", 3), poutine.mask(mask=self.mask):
                mean = (self.switch("a", 0) if a is None else a) + 2 * self.switch("b", 1)
                if self.observes:
                    pyro.sample("x", dist.Normal(mean + self.logits.sum(), 1.0), obs=x)


SOME = torch.tensor([True, False, True])
CASES = {
    "in the guide": ({"a": {}}, {"a": PARALLEL}, {}),
    "in the guide, masked": ({"a": {}}, {"a": PARALLEL}, {"mask": SOME}),
    "in the guide, outside the plate": ({"a": {}}, {"a": PARALLEL}, {"outside": True}),
    "in the model": ({"a": PARALLEL}, {}, {}),
    "in the model, masked": ({"a": PARALLEL}, {}, {"mask": SOME}),
    "in the model, outside the plate": ({"a": PARALLEL}, {}, {"outside": True}),
    "one on each side": ({"a": {}, "b": PARALLEL}, {"a": PARALLEL}, {}),
    "two in the guide": ({"a": {}, "b": {}}, {"a": PARALLEL, "b": PARALLEL}, {}),
    "in turn": ({"a": {}}, {"a": {"enumerate": "sequential"}}, {"outside": True}),
    "drawn, with a score function": ({"a": {}}, {"a": {}}, {}),
    "drawn several times": ({"a": {}}, {"a": PARALLEL | {"num_samples": 4}}, {}),
}


@pytest.mark.parametrize("validate", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_loss_and_gradient_are_those_of_stock_pyro(case, validate):
    torch.manual_seed(0)
    in_model, in_guide, options = CASES[case]
    model, guide = Story(in_model, True, **options), Story(in_guide, False, **options)
    stock = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)
    x, results = torch.randn(3, dtype=torch.float64), []
    for loss_of in (
        lambda: Objective(model, guide)(x=x)[0],
        lambda: stock.differentiable_loss(model, guide, x),
    ):
        torch.manual_seed(1)
        with pyro.validation_enabled(validate):
            loss = loss_of()
        results.append(
            [loss, *torch.autograd.grad(loss, [model.logits, guide.logits], materialize_grads=True)]
        )
    torch.testing.assert_close(*results)
