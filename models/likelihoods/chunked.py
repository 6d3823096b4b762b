"""Scoring a batch of images a few at a time, so that no temporary is as large as the decoder's output."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Score = Callable[[Tensor, Tensor], Tensor]

_NUMBERS_AT_ONCE = 2**19  # 2 MiB of float32, which stays in a processor's cache


def score_in_chunks(score: Score, output: Tensor, x: Tensor) -> Tensor:
    """`score(output, x)`, which must give one number for each image from that image's rows alone.

    On a CPU, fresh memory for a whole batch's temporaries costs more than the arithmetic in them.
    So each chunk is scored and differentiated while it is in the cache. The result has first
    derivatives in `output` only.
    """
    if not output.is_cpu or len(output) == 0:
        return score(output, x)
    if output.requires_grad and torch.is_grad_enabled():
        return _ScoreWithGradient.apply(score, output, x)
    return torch.cat([score(*chunk) for chunk in _chunks(output, x)])


def _chunks(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    size = max(_NUMBERS_AT_ONCE // tensors[0][0].numel(), 1)
    return list(zip(*(tensor.split(size) for tensor in tensors), strict=True))


def _scores_and_gradient(score: Score, output: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    scores, gradient = output.new_empty(len(output)), torch.empty_like(output)
    for part, images, part_scores, part_gradient in _chunks(output.detach(), x, scores, gradient):
        with torch.enable_grad():
            found = score(part.requires_grad_(), images)
            slope = torch.autograd.grad(found.sum(), part)[0]
        part_scores.copy_(found)
        part_gradient.copy_(slope)
    return scores, gradient


class _ScoreWithGradient(torch.autograd.Function):
    """Finds the gradient on the way forward. The way back scales it in place and hands it over."""

    @staticmethod
    def forward(ctx: Any, score: Score, output: Tensor, x: Tensor) -> Tensor:
        ctx.score = score
        ctx.save_for_backward(output, x)
        scores, ctx.gradient = _scores_and_gradient(score, output, x)
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[None, Tensor, None]:
        gradient, ctx.gradient = ctx.gradient, None
        if gradient is None:  # a second pass through a retained graph
            gradient = _scores_and_gradient(ctx.score, *ctx.saved_tensors)[1]
        return None, gradient.mul_(weights.view(-1, 1, 1, 1)), None
