"""Opening a saved estimator."""

import warnings
from pathlib import Path

from unbraid.base.types import Device, Folder
from unbraid.data.errors import InputError
from unbraid.diva.adapted import AdaptedDIVA
from unbraid.diva.estimator import DIVA, WITHOUT_SITE
from unbraid.diva.plain import PlainClassifier
from unbraid.inference.sites.new_site import SitePosterior
from unbraid.inference.svi.checkpoints import section
from unbraid.rovae.estimator import ROVAE
from unbraid.saving import storage
from unbraid.saving.records import from_tensors


def load(
    folder: Folder, *, device: Device = "auto", backbone: Folder | None = None, **custom: object
) -> ROVAE | DIVA | AdaptedDIVA:
    """Open what `save` or `unbraid fit` wrote.

    Args:
        folder: The saved model, or the folder of a run.
        device: Where it is to run, wherever it was trained.
        backbone: The new folder of its pretrained encoder, if that has moved.
        **custom: A saved model holds no code, so anything of your own is handed over again under the
            name of its argument: `load(folder, parts={"prior_v": MyPrior()}, model=MyModel)`.

    Returns:
        The fitted estimator.
    """
    name = storage.read_header(Path(folder)).get("estimator")
    if name == "ROVAE":
        return ROVAE.load(folder, device=device, backbone=backbone, **custom)
    if name != "DIVA":
        raise InputError(f"{folder} holds a {name}, which is a class of your own. Call its load(folder).")

    header, tensors = storage.read(Path(folder))
    kind = DIVA if section(tensors, "guide.") else PlainClassifier  # which is a DIVA without a guide
    if not header.get("adapted"):
        return kind.load(folder, device=device, backbone=backbone, **custom)
    site = from_tensors(SitePosterior, section(tensors, "site."))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", WITHOUT_SITE)
        return AdaptedDIVA(kind.load(folder, device=device, backbone=backbone, **custom), site)
