"""DIVA's classes and domains: their names and codes, the prior of classes, and the rows held out."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from unbraid.base import arguments
from unbraid.base.types import ItemsLike, LabelsLike
from unbraid.data.errors import Argument, InputError, warn
from unbraid.data.items import Items, as_items
from unbraid.data.labels.codes import encode_domains, factorize_values
from unbraid.data.labels.reader import Words, encode_labels, no_label_words
from unbraid.inference.sites.rows import LabelledRows, Network, chunks

Label: TypeAlias = Hashable | LabelsLike | None  # one for all rows, or one for each
ClassPrior: TypeAlias = str | Sequence[float] | Mapping[Hashable, float]


def as_vector(names: list[Hashable]) -> np.ndarray:
    """An array of the names, of a plain type if they all share one."""
    if len({type(name) for name in names}) == 1 and type(names[0]) in (bool, int, float, str):
        return np.array(names)
    return np.fromiter(names, dtype=object, count=len(names))


def read_targets(
    y: LabelsLike | None, domains: LabelsLike | None, n: int, unlabelled: Words
) -> tuple[np.ndarray, list[Hashable], np.ndarray, list[Hashable]]:
    """Each row's class, which is -1 where unknown, and the classes' names. Then the same for its domain.

    Without `y` there are no names, and all rows are of the one class 0.
    """
    if y is None and domains is None:
        raise InputError(
            "DIVA requires y to be passed, but the target y is None. Label some rows, or give their domains."
        )
    d, domain_names = encode_domains(np.zeros(n, int) if domains is None else domains, n, partial=True)
    if y is None:
        return np.zeros(n, np.int64), [], d, domain_names
    classes, class_names = encode_labels(y, n, unlabelled=unlabelled)
    if len(class_names) < 2:
        found = f"only one class, {class_names[0]!r}" if class_names else "no labelled row"
        raise InputError(
            Argument("y"), f"has {found}. Label some rows of at least two classes, or leave the labels out."
        )
    return classes, class_names, d, domain_names


def domain_codes(domains: LabelsLike, vocabulary: np.ndarray, n: int) -> np.ndarray:
    """Each domain's position among those of `fit`, and -1 for a row without one. One may stand for all."""
    if isinstance(domains, Hashable) and not isinstance(domains, Tensor | range):
        return indices("domains", domains, vocabulary, n)
    codes, names = factorize_values(domains, n, "domains")
    return np.append(arguments.positions_in("domains", names, vocabulary.tolist()), -1)[codes]


def indices(name: str, values: Label, vocabulary: np.ndarray, n: int) -> np.ndarray:
    """Positions in `vocabulary` of one value for all `n` rows, or of one value for each."""
    if isinstance(values, np.ndarray | pd.Series | Tensor):
        values = values.tolist()
    values = list(values) if isinstance(values, list | range) else [values] * n
    if len(values) != n:
        raise InputError(f"{name} has {len(values)} values for {n} rows. Give one value, or one per row.")
    return arguments.positions_in(name, values, vocabulary.tolist())


def keywords(d: np.ndarray, y: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """A batch's keywords for these codes. It has `located` and `labelled` only if some are unknown."""
    found = {}
    for name, known, codes in (("d", "located", d), ("y", "labelled", y)):
        if codes is not None:
            found[name] = codes
            if (codes < 0).any():
                found[known] = codes >= 0
    return found


def located(data: LabelledRows) -> LabelledRows:
    """Those of the rows whose domain is known."""
    return data.at(data.positions[data.d[data.positions] >= 0])


def validation(
    network: Network, data: LabelledRows, held_out: np.ndarray, on_training_rows: bool
) -> Callable[[], float] | None:
    """The score that training follows: the held-out accuracy, or else that of the paper's rule for MNIST."""
    if not held_out.any() and not on_training_rows:
        return None
    positions = np.flatnonzero(held_out if held_out.any() else data.y >= 0)

    def score() -> float:
        logits = np.concatenate([network(x)[0].numpy() for _, x in chunks(data.rows, positions)])
        if held_out.any():
            return float(np.mean(logits.argmax(1) == data.y[positions]))
        return float(logits[np.arange(len(logits)), data.y[positions]].clip(-69).mean())

    return score


def hold_out(classes: np.ndarray, d: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Mark `fraction` of the labelled rows of each class in each domain, but never a whole class."""
    held_out, random = np.zeros(len(d), bool), np.random.default_rng([seed, 7])
    if fraction == 0:
        return held_out
    rows = random.permutation(np.flatnonzero(classes >= 0))
    rows = rows[np.lexsort((random.permutation(d.max() + 1)[d[rows]], classes[rows]))]
    # Even steps through the sorted rows give each group its share, however small the groups are.
    held_out[rows] = np.diff(np.floor(0.5 + fraction * np.arange(len(rows) + 1))) > 0
    first = rows[np.unique(classes[rows], return_index=True)[1]]
    held_out[first[~np.isin(classes[first], classes[~held_out])]] = False
    if not held_out.any():
        raise InputError(
            Argument("validation_fraction", fraction), "holds out no labelled row. Raise it, or set it to 0."
        )
    return held_out


def label_codes(
    y: LabelsLike, n: int, classes: list[Hashable], unlabelled: Words
) -> tuple[np.ndarray, list[Hashable]]:
    """Like `encode_labels`, but whether -1 or a word is a class was settled by the `classes` of `fit`."""
    as_classes = no_label_words(unlabelled).intersection(str(name).casefold() for name in classes)
    codes, names = encode_labels(y, n, unlabelled=[] if as_classes else unlabelled)
    if -1 in classes and -1 not in names:
        minus = np.array([label == -1 for label in np.asarray(y, dtype=object).ravel()], dtype=bool)
        return (np.where(minus, len(names), codes), [*names, -1]) if minus.any() else (codes, names)
    if -1 in names and -1 not in classes:  # it looked like a class in this y alone
        at = names.index(-1)
        return np.where(codes == at, -1, codes - (codes > at)), names[:at] + names[at + 1 :]
    return codes, names


def known_classes(y: LabelsLike | None, n: int, classes: np.ndarray, unlabelled: Words) -> np.ndarray:
    """Each label's position in the `classes` of `fit`, and -1 for a row without one."""
    if y is None:
        return np.full(n, -1)
    codes, names = label_codes(y, n, classes.tolist(), unlabelled)
    return np.append(arguments.positions_in("y", names, classes.tolist()), -1)[codes]


def accuracy(
    predict_proba: Callable[[Items], np.ndarray],
    X: ItemsLike,
    y: LabelsLike | None,
    sample_weight: ArrayLike | None,
    classes: np.ndarray,
    unlabelled: Words,
) -> float:
    """The share of the labelled rows of `X` for which `predict_proba` favours the right one of `classes`."""
    items = as_items(X)
    predicted = predict_proba(items).argmax(1)
    y = arguments.by_id(items.labels if y is None else y, X, items.ids, "y")
    codes, names = label_codes(y, len(predicted), classes.tolist(), unlabelled)
    known = {name: position for position, name in enumerate(classes.tolist())}
    if not names:
        raise InputError("y has no labelled row, so there is nothing to score.")
    if unseen := [name for name in names if name not in known]:
        warn(f"y has classes that fit did not see, such as {unseen[0]!r}. Their rows count as wrong.")
    right = np.array([known.get(name, -1) for name in names])[codes] == predicted
    weights = None if sample_weight is None else np.asarray(sample_weight)[codes >= 0]
    return float(np.average(right[codes >= 0], weights=weights))


def warn_if_domains_tell_classes(classes: np.ndarray, d: np.ndarray) -> None:
    """Warn if a labelled row's domain all but gives its class away."""
    cells = pd.DataFrame({"d": d, "y": classes})[(classes >= 0) & (d >= 0)].value_counts()
    by_domain = cells.groupby("d")
    judged = by_domain.sum() >= 5  # a domain of fewer rows can be pure by chance
    n = by_domain.sum()[judged].sum()
    if judged.sum() < 2 or n < cells.sum() / 2:
        return
    wrong = 1 - by_domain.max()[judged].sum() / n
    wrong_without = 1 - cells.groupby("y").sum().max() / cells.sum()
    if wrong < 0.1 * wrong_without:
        warn(
            f"The domain alone tells the class of {1 - wrong:.0%} of the labelled rows, so the model cannot "
            "tell what a class does from what a domain does. It may fail in a new domain, however well it "
            "scores in these. Add domains that hold several classes, or use coarser domains."
        )


def warn_of_groups(domains: object) -> None:
    """Warn if scikit-learn's model selection was given `groups`, while this fit got no domains.

    It hands `groups` to the splitter alone, so only its own call shows them.
    """
    frame = inspect.currentframe() if domains is None else None
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("sklearn.model_selection"):
            names = frame.f_locals
            if names.get("groups") is not None or (names.get("params") or {}).get("groups") is not None:
                warn(
                    "scikit-learn gives groups to the splitter alone, so this fit sees a single domain.",
                    "If they are the domains, add params={'domains': groups}, or domains= to a search.",
                )
                return


def class_probs(prior: ClassPrior, names: list[Hashable], classes: np.ndarray) -> list[float]:
    """p(y), from the argument `class_prior` and the training rows' `classes`."""
    if not names:
        return [1.0]
    if isinstance(prior, str):
        counts = np.bincount(classes[classes >= 0], minlength=len(names))
        uniform = arguments.one_of("class_prior", prior, ("labelled", "uniform")) == "uniform"
        return [1 / len(names)] * len(names) if uniform else (counts / counts.sum()).tolist()
    values: Sequence[float] = []
    if isinstance(prior, Mapping | pd.Series):
        values = [prior[name] for name in names] if set(prior.keys()) == set(names) else []
    elif hasattr(prior, "__len__"):
        values = prior
    if len(values) != len(names):
        raise InputError(f"class_prior must give one probability for each of the classes {names}.")
    probs = [arguments.positive("class_prior", p) for p in values]
    if abs(sum(probs) - 1) > 0.01:
        raise InputError(f"class_prior adds up to {sum(probs):g}. Give probabilities that add up to 1.")
    return [p / sum(probs) for p in probs]
