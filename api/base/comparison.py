"""Which of several fitted models explains held-out data best."""

from collections.abc import Mapping
from typing import cast

import pandas as pd

from unbraid.base.estimator import Estimator
from unbraid.base.types import Columns, ItemsLike, RandomState
from unbraid.data.containers import as_pandas
from unbraid.data.errors import InputError, warn
from unbraid.data.items import as_items


def compare_models(
    models: Mapping[str, Estimator],
    X: ItemsLike,
    *,
    draws: int = 100,
    extra: Columns | None = None,
    random_state: RandomState = 0,
) -> pd.DataFrame:
    """Tabulate `score_samples` of fitted `models` on rows `X` that none of them was trained on.

    Args:
        models: The fitted estimators by name.
        X: The rows, in any form that `fit` takes.
        draws: Importance samples for each row.
        extra: Further columns of `X`. Each model gets those that it was fitted with.
        random_state: The seed of the draws.

    Returns:
        One row for each model, the best first. `log_p` is the mean log p(x) of a row in nats, and `se`
        its standard error. `difference` is the gap to the best model. Its standard error `difference_se`
        pairs the models row by row, so a gap of over twice that is unlikely to be chance. `kind` says
        what p(x) is, and a warning follows if that differs between the models.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> diva = unbraid.DIVA(latent_dim=2, max_steps=5, progress=False).fit(X, y)
        >>> models = {"trained": diva, "untrained": unbraid.DIVA(max_steps=0).fit(X, y)}
        >>> list(unbraid.compare_models(models, X[:10] + 0.05, draws=10))
        ['log_p', 'se', 'difference', 'difference_se', 'kind']
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError(
            "models must be a dict of fitted estimators by name, such as {'stock': a, 'mine': b}."
        )
    items = as_items(X)
    columns = {} if extra is None else dict(cast(Columns, as_pandas(extra)).items())
    if len(items) < 2:
        raise InputError("A standard error needs at least two rows of X.")
    found = {}
    for name, model in models.items():
        own = {key: column for key, column in columns.items() if key in model.extra_columns_}
        found[name] = model.evidence(items, draws=draws, extra=own, random_state=random_state)
    rows, kinds = pd.DataFrame(found), {name: scores.name for name, scores in found.items()}
    if len(set(kinds.values())) > 1:
        listed = "; ".join(f"{name!r} gives a {kind}" for name, kind in kinds.items())
        warn(f"These models' scores are not on one scale: {listed}.", "Compare models of one kind.")
    gaps = rows.sub(rows[rows.mean(skipna=False).idxmax()], axis=0)
    table = {"log_p": rows.mean(skipna=False), "se": rows.sem(), "difference": gaps.mean(skipna=False)}
    table |= {"difference_se": gaps.sem(), "kind": pd.Series(kinds)}
    return pd.DataFrame(table).sort_values("log_p", ascending=False).rename_axis("model")
