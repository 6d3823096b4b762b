"""Muon (Jordan et al. 2024) for the layers that ask for it, beside AdamW for all others.

`torch.optim.Muon` takes no convolution kernels, and computes in bfloat16, which most CPUs emulate at
over ten times the cost.
"""

import torch
from torch import Tensor

_MOMENTUM = 0.9


class AdamAndMuon(torch.optim.AdamW):
    """AdamW, except that a group with `muon=True` steps along its orthogonalised momentum."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Move each parameter that has a gradient."""
        for group in self.param_groups:
            for weight in group["params"]:
                if group["muon"] and weight.grad is not None:
                    self._muon_step(weight, group["lr"], group["weight_decay"])
                    weight.grad = None  # so that AdamW passes it by
        super().step()

    def _muon_step(self, weight: Tensor, rate: float | Tensor, decay: float) -> None:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:  # AdamW loads no state without a step
            state.update(step=weight.new_zeros(()), momentum=torch.zeros_like(weight))
        state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        direction = orthogonalised(weight.grad.lerp(state["momentum"], _MOMENTUM).flatten(1))
        as_long_as_adams = 0.2 * max(direction.shape) ** 0.5
        weight.sub_(rate * (as_long_as_adams * direction.reshape(weight.shape) + decay * weight))


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values brought near 1, by five Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
