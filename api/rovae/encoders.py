"""What a ROVAE's guide and fold encoders make of rows, before there is a posterior of the scores."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.analysis.metrics import agreement
from unbraid.data.preprocessing import Rows
from unbraid.guides import ROVAEGuide
from unbraid.inference import draws
from unbraid.inference.ranking.features.score_features import Readings
from unbraid.inference.ranking.posterior.amortized import item_sites

#: `map_rows(read, rows, at)` applies `read` to the rows, or to those `at` some positions, a batch at a time.
MapRows = Callable[..., dict[str, np.ndarray]]


def item_table(guide: ROVAEGuide) -> np.ndarray:
    """The row that a guide keeps for each item, where the items have no features."""
    return guide.features(None).detach().cpu().numpy().copy()


def checksum(guide: ROVAEGuide) -> float:
    """Enough to notice that the guide was trained further or given another part, outside `fit`."""
    parameters = [p for p in guide.parameters() if not nn.parameter.is_lazy(p)]
    return sum(p.detach().double().abs().sum().item() for p in parameters)


def encode(
    guide: ROVAEGuide, map_rows: MapRows, rows: Rows | None, at: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """The encoder's features `h` of these rows, and the `mean` and `std` of its q(u)."""

    def read(x: Tensor) -> dict[str, Tensor]:
        h = x if rows is None else guide.features(x)
        mean, std = _mean_and_std(guide, h)
        return {"h": h, "mean": mean, "std": std}

    return map_rows(read, item_table(guide) if rows is None else rows, at)


def validator(
    guide: ROVAEGuide, map_rows: MapRows, rows: Rows | None, pairs: np.ndarray
) -> Callable[[], float]:
    """The guide's agreement with enough of the held-out votes to follow progress."""
    checked = np.random.default_rng(0).permutation(pairs)[:2000]
    involved, local = np.unique(checked.ravel(), return_inverse=True)

    def validate() -> float:
        return agreement(encode(guide, map_rows, rows, involved)["mean"], local.reshape(-1, 2))

    return validate


def readings(
    guide: ROVAEGuide,
    fold_encoders: Iterable[nn.Module],
    map_rows: MapRows,
    rows: Rows,
    signatures: np.ndarray,
    images: bool,
) -> Readings:
    """Each row's score from the guide and from each fold encoder, with its columns if it is of a table."""

    def read(x: Tensor) -> dict[str, Tensor]:
        own = _mean_and_std(guide, guide.features(x))[0]
        scores = torch.stack([own, *(encoder(x) for encoder in fold_encoders)], 1)
        return {"scores": scores, "table": x.flatten(1)[:, :0] if images else x}

    found = map_rows(read, rows)
    return Readings(found["scores"], found["table"], signatures)


def _mean_and_std(guide: ROVAEGuide, h: Tensor) -> tuple[Tensor, Tensor]:
    return draws.mean_and_std(item_sites(guide, h)["u"]["fn"])
