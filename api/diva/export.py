"""Draws from a fitted DIVA, gathered for ArviZ."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from unbraid.base.export import Collector, selection
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.items import as_items

if TYPE_CHECKING:
    from unbraid.diva.estimator import DIVA


def diva(classifier: "DIVA", draws: int, X: Any, var_names: Any, rows: Any, random_state: Any) -> Any:
    if X is None and not hasattr(classifier, "_training"):
        raise InputError("A saved model does not hold its training items. Pass them, or others, as X=.")
    items, y, d = classifier._training if X is None else (as_items(X), None, None)
    shown = selection("rows", rows, items.ids, len(items))
    x, out = classifier._rows(items), Collector(draws, var_names)
    with classifier._reading(random_state):
        chunks = np.array_split(shown, -(-len(shown) // 256))
        posteriors = [classifier._posteriors(to_device(x[chunk], classifier.device_)) for chunk in chunks]
        for part in out.batches(100 * len(shown)):
            size = (part.stop - part.start,)
            names = [name for name in posteriors[0] if out.wants(name) or name == "z_y"]
            z = {name: torch.cat([q[name]["fn"].sample(size) for q in posteriors], 1) for name in names}
            q_y = classifier.guide_.classifier_y(z["z_y"])
            for name, value in (z | {"p_y": q_y.probs, "y": q_y.sample()}).items():
                out.add("posterior", name, part, value, "item")

    classes = np.array([str(name) for name in classifier.classes_])
    if y is not None and d is not None:
        domains = np.array([str(name) for name in classifier.domains_])
        out.groups["observed_data"] = {"label": np.append(classes, "")[y[shown]]}
        out.groups["constant_data"] = {"domain": domains[d[shown]]}
    out.dims |= {"p_y": ["item", "class"], "label": ["item"], "domain": ["item"]}
    return out.container({"item": np.array(items.ids)[shown], "class": classes}, "DIVA")
