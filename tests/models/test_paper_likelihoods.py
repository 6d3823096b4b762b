"""The two likelihoods of the DIVA paper are proper distributions, however they are computed."""

import itertools
import math

import pytest
import torch
from scipy.stats import logistic

from unbraid.experiments.speed.baseline import categorical_loss, mixture_loss
from unbraid.models import CategoricalImage, LogisticMixtureImage
from unbraid.models.likelihoods import chunked

#: Each distribution, the channels of its parameters and of its images, and its plain loss.
KINDS = {
    "categorical": (CategoricalImage, 256, 1, categorical_loss),
    "mixture": (LogisticMixtureImage, 100, 3, mixture_loss),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


def case(kind, rows=5):
    """A decoder's output and images of 3x4 for it, with black and white among their pixels."""
    _, width, channels, _ = KINDS[kind]
    x = torch.randint(256, (rows, channels, 3, 4)).double() / 255
    x[..., 0, 0], x[..., 0, 1] = 0, 1
    return (3 * torch.randn(rows, width, 3, 4, dtype=torch.float64)).requires_grad_(), x


def all_images(levels, *shape):
    values = list(itertools.product(range(levels), repeat=math.prod(shape)))
    return torch.tensor(values, dtype=torch.float64).view(-1, *shape) / (levels - 1)


def small(kind):
    """A distribution over few enough images to list them, and the list."""
    if kind == "categorical":
        return CategoricalImage(torch.randn(4, 1, 3, dtype=torch.float64)), all_images(4, 1, 1, 3)
    output = torch.randn(10, 3, 1, 1, dtype=torch.float64)
    output[1:4], output[4:7] = 0.4 + 0.3 * output[1:4], 0.3 * output[4:7] - 2
    return LogisticMixtureImage(output.flatten(0, 1), levels=4), all_images(4, 3, 1, 1)


@each_kind
def test_probabilities_sum_to_one(kind):
    distribution, images = small(kind)
    assert distribution.log_prob(images).exp().sum() == pytest.approx(1, abs=1e-12)


def test_the_256_greys_of_two_pixels_sum_to_one():
    distribution = CategoricalImage(torch.randn(256, 1, 2, dtype=torch.float64))
    assert distribution.log_prob(all_images(256, 1, 1, 2)).exp().sum() == pytest.approx(1, abs=1e-12)


def test_the_mixture_has_bins_of_one_level_and_open_edges():
    loc, scale, coupling = [0.1, 0.5, 0.7], [0.2, 0.1, 0.3], [0.3, -0.2, 0.5]
    output = [0, *loc, *map(math.log, scale), *map(math.atanh, coupling)]
    distribution = LogisticMixtureImage(torch.tensor(output, dtype=torch.float64).view(10, 1, 1))
    x = torch.tensor([[51, 0, blue] for blue in range(256)], dtype=torch.float64).view(256, 3, 1, 1) / 255
    red = logistic.cdf(51.5 / 255, 0.1, 0.2) - logistic.cdf(50.5 / 255, 0.1, 0.2)
    green = logistic.cdf(0.5 / 255, 0.5 + 0.3 * 0.2, 0.1)
    edges = [-math.inf, *((level + 0.5) / 255 for level in range(255)), math.inf]
    blue = torch.from_numpy(logistic.cdf(edges, 0.7 - 0.2 * 0.2, 0.3)).diff()
    torch.testing.assert_close(distribution.log_prob(x).exp(), red * green * blue, rtol=1e-9, atol=0)


@each_kind
def test_draws_follow_the_probabilities(kind):
    distribution, images = small(kind)
    draws = distribution.sample((20_000,))
    found = torch.stack([(draws == image).flatten(1).all(1).double().mean() for image in images])
    expected = distribution.log_prob(images).exp()
    assert found.sum() == pytest.approx(1)
    assert ((found - expected).abs() < 5 * (expected / 20_000).sqrt() + 1e-4).all()


def test_the_categorical_mean_is_exact():
    distribution, images = small("categorical")
    expected = torch.tensordot(distribution.log_prob(images).exp(), images, 1)
    torch.testing.assert_close(distribution.mean, expected)


def test_the_mixture_mean_is_close_to_that_of_draws():
    output = torch.randn(10, 4, 2, 2)
    output[1:4], output[4:7], output[7:] = 0.5 + 0.3 * output[1:4], output[4:7] - 3, 0.2 * output[7:]
    distribution = LogisticMixtureImage(output.flatten(0, 1))
    torch.testing.assert_close(distribution.mean, distribution.sample((10_000,)).mean(0), atol=0.02, rtol=0)


@each_kind
def test_shapes_follow_pyro(kind):
    output, x = case(kind)
    distribution = KINDS[kind][0](output)
    wider = distribution.expand((2, 5))
    assert (wider.batch_shape, wider.event_shape) == ((2, 5), x.shape[1:])
    assert wider.sample((3,)).shape == (3, 2, *x.shape)
    torch.testing.assert_close(wider.log_prob(x), distribution.log_prob(x).expand(2, 5))
    assert KINDS[kind][0](output[:0], validate_args=False).log_prob(x[:0]).shape == (0,)
    with pytest.raises(ValueError, match="support"):
        KINDS[kind][0](output, validate_args=True).log_prob(255 * x)


@each_kind
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("images_at_once", [0.5, 2, 100])
def test_chunks_equal_the_plain_loss(kind, layout, images_at_once, monkeypatch):
    make, _, _, plain_loss = KINDS[kind]
    output, x = case(kind)
    monkeypatch.setattr(chunked, "_NUMBERS_AT_ONCE", int(images_at_once * output[0].numel()))
    plain = torch.stack([-plain_loss(output[[i]], x[[i]]) for i in range(len(x))])
    scores = make(output.to(memory_format=layout)).log_prob(x)
    torch.testing.assert_close(scores, plain)
    torch.testing.assert_close(make(output.detach()).log_prob(x), plain)
    for weights in torch.randn(2, len(x), dtype=torch.float64):  # the second pass uses a retained graph
        found, expected = (
            torch.autograd.grad(s @ weights, output, retain_graph=True) for s in (scores, plain)
        )
        torch.testing.assert_close(found, expected)


def test_the_mixture_keeps_its_gradient_far_out_in_a_tail():
    output = torch.tensor([0.0, 0, 0, 0, -9, -6, -6, 0, 0, 0]).view(10, 1, 1).requires_grad_()
    LogisticMixtureImage(output).log_prob(torch.full((3, 1, 1), 0.8)).backward()
    slopes = output.grad.flatten()
    assert slopes[1:4].tolist() == pytest.approx([math.exp(7), math.exp(6), math.exp(6)], rel=1e-4)
    assert slopes[4] == 0  # below the least log scale
