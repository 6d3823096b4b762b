"""Running a network over many rows, a batch at a time."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from unbraid.data.batches import to_device
from unbraid.data.preprocessing import Rows


def map_rows(
    read: Callable[..., Mapping[str, Tensor]],
    rows: Rows | np.ndarray,
    device: torch.device,
    positions: np.ndarray | None = None,
    columns: Mapping[str, np.ndarray] | None = None,
    numbers: int = 2**19,
) -> dict[str, np.ndarray]:
    """Gather each result of `read(x, **columns)` in one array. Call it inside `draws.reading`.

    It reads all `rows`, or those at `positions`, in batches of about that many `numbers`.
    """
    if positions is None:
        positions = np.arange(len(rows))
    size = int(np.clip(numbers // np.prod(rows.shape[1:]), 1, 1024))
    results: dict[str, np.ndarray] = {}
    for start in range(0, len(positions), size):
        at = positions[start : start + size]
        own = {name: to_device(column[at], device) for name, column in (columns or {}).items()}
        for name, value in read(to_device(rows[at], device), **own).items():
            part = value.cpu().numpy()
            if name not in results:
                results[name] = np.empty((len(positions), *part.shape[1:]), part.dtype)
            results[name][start : start + size] = part
    return results
