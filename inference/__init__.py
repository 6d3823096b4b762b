"""One SVI loop for any model and guide, with its schedules, checkpoints, devices and draws."""

from unbraid.inference.devices import choose_device, seeded
from unbraid.inference.svi.checkpoints import Checkpoint
from unbraid.inference.svi.loop import NonFiniteLoss, Settings, train
from unbraid.inference.svi.objective import Objective
from unbraid.inference.svi.schedules import one_cycle, warm_up

__all__ = [
    "Checkpoint",
    "NonFiniteLoss",
    "Objective",
    "Settings",
    "choose_device",
    "one_cycle",
    "seeded",
    "train",
    "warm_up",
]
