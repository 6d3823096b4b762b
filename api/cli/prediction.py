"""`unbraid predict`, and the table of classes that it shares with `fit diva`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import unbraid
from unbraid.cli.outputs import refuse_inputs
from unbraid.cli.reading import Reader, id_column, is_table, same_file
from unbraid.cli.terminal import Terminal
from unbraid.data import InputError, Items, read_labels, write_csv
from unbraid.data.tables.reader import TableSource, read_table

if TYPE_CHECKING:
    from unbraid.base.inputs import Inputs


def predict(reader: Reader, estimator: Any, source: Path, output: Path, adapt: bool, domains: dict) -> None:
    """Write what a loaded ROVAE, DIVA or adapted DIVA makes of the items in `source`."""
    if adapt and not isinstance(estimator, unbraid.DIVA):
        raise InputError("--adapt needs a DIVA that is not adapted yet, which RUN is not. Leave it out.")
    if domains and not adapt:
        raise InputError("Domains matter only to --adapt. Add it, or leave out --domain and --domains.")
    inputs = getattr(estimator, "diva", estimator).inputs_
    if inputs is None:
        raise InputError("RUN was fitted without ITEMS, so it cannot score new ones. See its scores.csv.")
    items = reader.items(source, **_as_fitted(inputs, source))
    if output.exists():
        refuse_inputs(output, map(Path, items.paths or ()))
    if isinstance(estimator, unbraid.ROVAE):
        table = estimator.scores(items).join(estimator.ranks(items))
    elif adapt:
        table = _adapted_table(reader.terminal, estimator, items, _domains_of(reader, items, source, domains))
    else:
        table = class_table(estimator, items)
        if "familiarity" in table and isinstance(estimator, unbraid.DIVA):
            from unbraid.diva.adapted import warn_if_unfamiliar

            warn_if_unfamiliar(table["familiarity"].to_numpy())
    write_csv(table, output)
    things = "score(s)" if "score" in table else "prediction(s)"
    reader.terminal.say(f"Wrote {len(table):,} {things} to {output}.")


def class_table(classifier: "unbraid.DIVA | unbraid.AdaptedDIVA", items: Items) -> pd.DataFrame:
    """By item: the likeliest class, its probability, that of each class, and how familiar the item is."""
    chances = classifier.predict_proba(items)
    columns = {"predicted": classifier.classes_[chances.argmax(axis=1)], "confidence": chances.max(axis=1)}
    columns |= {f"p_{name}": chance for name, chance in zip(classifier.classes_, chances.T, strict=True)}
    diva = classifier.diva if isinstance(classifier, unbraid.AdaptedDIVA) else classifier
    if hasattr(diva, "training_sites_"):  # a model may have no summary of its sites
        columns["familiarity"] = diva.familiarity(items)
    return pd.DataFrame(columns, pd.Index(items.ids, name="item"))


def _adapted_table(
    terminal: Terminal, diva: "unbraid.DIVA", items: Items, domains: np.ndarray | None
) -> pd.DataFrame:
    """`class_table`, after adapting to each domain on its own."""
    names = np.full(len(items), "one site") if domains is None else domains
    tables = []
    if (unknown := pd.isna(names)).any():
        terminal.note(f"{unknown.sum():,} item(s) have no domain, so they get the unadapted answer.")
        tables.append(class_table(diva, items.take(unknown)))
    for name in dict.fromkeys(names[~unknown]):
        own = items.take(names == name)
        adapted = diva.adapt(own)
        tables.append(class_table(adapted, own))
        terminal.say(
            f"Adapted to {name}, from {len(own):,} item(s). Its unusualness is {adapted.unusualness_:.1f}, "
            "where up to about 1 is like the training sites."
        )
    table = pd.concat(tables).loc[items.ids]
    if domains is not None:
        table.insert(0, "domain", domains)
    return table


def _domains_of(reader: Reader, items: Items, source: Path, given: dict) -> np.ndarray | None:
    """Each item's domain, from `--domains` or from a column of a table of items, if either has one."""
    path, column, by_id = given.get("domains", source), given.get("domain"), reader.of_items.get("id")
    table: TableSource = path
    if is_table(path):
        table = read_table(path, fields=[column], **reader.dialect)
        if same_file(path, source):
            by_id = id_column(items)
            features = [] if column else getattr(items, "columns", [])
            table = replace(table, frame=table.frame.drop(columns=features, errors="ignore"))
    elif not given and path.suffix.lower() != ".h5ad":
        return None
    elif path.suffix.lower() not in (".h5ad", ".npz"):
        raise InputError(f"{path} is no table. Give --domains a table of each item's id and domain.")
    labels = read_labels(table, id=by_id, label=False, domain=column)
    if labels.domains is not None:
        return labels.align(items.ids, skip_unknown=True)[1]
    if "domains" in given:
        raise InputError(f"{path.name}: it is unclear which column is the domain. Give --domain.")
    return None


def _as_fitted(inputs: "Inputs", source: Path) -> dict:
    """Keywords for `read_items`, so that images are decoded once and no feature is taken for the id."""
    if is_table(source) and (column := getattr(inputs.pretrained, "column", None)):
        texts = [name for name, kind in inputs.beside.items() if kind == "text"]
        return {"features": [column, *inputs.beside], "categorical": [column, *texts]}
    fitted = (inputs.images or inputs.preprocessor).to_dict()
    if is_table(source):
        columns = fitted["columns"] if fitted.get("named") else []
        text = [column["name"] for column in columns if column["type"] == "text"]
        return {"features": [column["name"] for column in columns] or None, "categorical": text}
    if fitted.get("channels") not in (1, 3) or source.suffix.lower() in (".npy", ".npz"):
        return {}
    return {"size": (fitted["height"], fitted["width"]), "channels": fitted["channels"]}
