"""Opening a saved estimator."""

import os
from pathlib import Path
from typing import Any

from unbraid.base import storage
from unbraid.data.errors import InputError
from unbraid.diva.estimator import DIVA
from unbraid.rovae.estimator import ROVAE


def load(folder: str | os.PathLike[str], *, device: str = "auto", **custom: Any) -> ROVAE | DIVA:
    """Open what `save` or `unbraid fit` wrote, on `device`, wherever it was trained.

    A saved model holds no code, so anything of your own is handed over again under the name of
    its argument: `load(folder, parts={"prior_v": MyPrior()}, model=MyModel, guide=MyGuide)`.
    """
    header, tensors = storage.read(Path(folder))
    try:
        kind: Any = {"ROVAE": ROVAE, "DIVA": DIVA}[header["estimator"]]
        needed = header["custom"]
        missing = [f"{name}=..." for name in needed["arguments"] if custom.get(name) is None]
        if parts := [name for name in needed["parts"] if name not in (custom.get("parts") or {})]:
            missing.append("parts={" + ", ".join(f"{name!r}: ..." for name in parts) + "}")
        if missing:
            raise InputError(
                f"{folder} was saved with code of your own, which is not stored. "
                f"Hand it over again: unbraid.load(folder, {', '.join(missing)})."
            )
        if extra := sorted(custom.keys() - {*needed["arguments"], "parts"}):
            raise InputError(f"{folder} was saved without a custom {extra[0]!r}. Leave that argument out.")
        if extra := sorted(set(custom.get("parts") or {}) - set(needed["parts"])):
            raise InputError(f"{folder} was saved with the stock {extra[0]!r}. Leave it out of parts.")
        params = {name: storage.from_json(value) for name, value in header["params"].items()}
        estimator = kind(**params | custom | {"device": device})
        estimator._restore(header, tensors)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The model in {folder} is damaged ({error!r}). Copy it again.") from error
    return estimator
