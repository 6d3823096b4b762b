"""Opening a saved estimator."""

from pathlib import Path

from unbraid.base import storage
from unbraid.base.types import Device, Folder
from unbraid.data.errors import InputError
from unbraid.diva.estimator import DIVA
from unbraid.rovae.estimator import ROVAE


def load(folder: Folder, *, device: Device = "auto", **custom: object) -> ROVAE | DIVA:
    """Open what `save` or `unbraid fit` wrote, on `device`, wherever it was trained.

    A saved model holds no code, so anything of your own is handed over again under the name of
    its argument: `load(folder, parts={"prior_v": MyPrior()}, model=MyModel, guide=MyGuide)`.
    """
    name = storage.read_header(Path(folder)).get("estimator")
    if name not in ("ROVAE", "DIVA"):
        raise InputError(f"{folder} holds a {name}, which is a class of your own. Call its load(folder).")
    return (ROVAE if name == "ROVAE" else DIVA).load(folder, device=device, **custom)
