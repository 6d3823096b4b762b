"""One SVI loop for any model and guide, with its schedules, checkpoints, devices and draws."""

from unbraid.inference.devices import seeded
from unbraid.inference.svi.checkpoints import Checkpoint
from unbraid.inference.svi.loop import NonFiniteLoss, Settings, train
from unbraid.inference.svi.objective import Objective

__all__ = [
    "Checkpoint",
    "NonFiniteLoss",
    "Objective",
    "Settings",
    "seeded",
    "train",
]
