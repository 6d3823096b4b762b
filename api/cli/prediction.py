"""`unbraid predict`, and the table of classes that it shares with `fit diva`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import unbraid
from unbraid.cli import options
from unbraid.cli.reading import Reader, is_table, same_file
from unbraid.cli.run_folder import check_writable
from unbraid.cli.terminal import Terminal
from unbraid.data import InputError, Items, Preprocessor, read_labels, write_csv
from unbraid.data.labels.reader import Choice
from unbraid.data.tables.table import TableSource, read_table

if TYPE_CHECKING:
    from unbraid.base.inputs import Inputs
    from unbraid.diva.adapted import AdaptedDIVA
    from unbraid.diva.estimator import DIVA
    from unbraid.rovae.estimator import ROVAE


def predict(
    terminal: Terminal,
    run: Path,
    source: Path,
    output: Path,
    overwrite: bool,
    device: str,
    backbone: str | None,
    adapt: bool,
    domains: options.DomainOptions,
    item_options: options.NewItemOptions,
    dialect: options.Dialect,
) -> None:
    run, output = run.expanduser(), output.expanduser()
    refuse_inputs(output, [source, *(path for path in source.parents if path.is_file()), *model_files(run)])
    refuse_inputs(output, filter(None, [domains.domains]))
    check_output(output, overwrite)

    estimator = unbraid.load(run, device=device, backbone=backbone)
    if adapt and not isinstance(estimator, unbraid.DIVA):
        raise InputError(f"--adapt needs a DIVA that is not adapted yet, which {run} is not. Leave it out.")
    if not adapt and (domains.domains or domains.domain):
        raise InputError("Domains matter only to --adapt. Add it, or leave out --domain and --domains.")
    inputs = estimator.diva.inputs_ if isinstance(estimator, unbraid.AdaptedDIVA) else estimator.inputs_
    if inputs is None:
        raise InputError(
            f"{run} was fitted without ITEMS, so it cannot score new ones. Its own scores are in scores.csv."
        )
    reader = Reader(terminal, item_options, dialect)
    items = reader.items(source, **_as_fitted(inputs, source))
    if output.exists():
        refuse_inputs(output, map(Path, items.paths or ()))
    if isinstance(estimator, unbraid.ROVAE):
        table = score_table(estimator, items)
    elif adapt and isinstance(estimator, unbraid.DIVA):
        table = _adapted_table(terminal, estimator, items, _domains_of(reader, items, source, domains))
    else:
        table = class_table(estimator, items)
        if "familiarity" in table and isinstance(estimator, unbraid.DIVA):
            from unbraid.diva.adapted import warn_if_unfamiliar

            warn_if_unfamiliar(table["familiarity"].to_numpy())
    write_csv(table, output)
    terminal.say(f"Wrote {len(table):,} {'score' if 'score' in table else 'prediction'}(s) to {output}.")


def score_table(ranker: "ROVAE", items: Items | None = None, within: pd.Series | None = None) -> pd.DataFrame:
    """By item: its score and its rank among `items` or those of the fit, with intervals, and P(best)."""
    return ranker.scores(items).join(ranker.ranks(items, within=within))


def class_table(classifier: "DIVA | AdaptedDIVA", items: Items) -> pd.DataFrame:
    """By item: the likeliest class, its probability, that of each class, and how familiar the item is."""
    chances = classifier.predict_proba(items)
    columns = {"predicted": classifier.classes_[chances.argmax(axis=1)], "confidence": chances.max(axis=1)}
    columns |= {f"p_{name}": chance for name, chance in zip(classifier.classes_, chances.T, strict=True)}
    diva = classifier.diva if isinstance(classifier, unbraid.AdaptedDIVA) else classifier
    if hasattr(diva, "training_sites_"):  # a model may have no summary of its sites
        columns["familiarity"] = diva.familiarity(items)
    return pd.DataFrame(columns, pd.Index(items.ids, name="item"))


def _adapted_table(
    terminal: Terminal, diva: "DIVA", items: Items, domains: np.ndarray | None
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


def _domains_of(
    reader: Reader, items: Items, source: Path, given: options.DomainOptions
) -> np.ndarray | None:
    """Each item's domain, from `--domains` or from a column of a table of items, if either has one."""
    path = given.domains or source
    named = bool(given.domain or given.domains)
    by_id: Choice = reader.item_options.id
    table: TableSource = path
    if is_table(path):
        dialect: dict = options.arguments(reader.dialect)
        table = read_table(path, fields=[given.domain], **dialect)
        if same_file(path, source):
            by_id = getattr(items, "id_column", None) or False
            features = [] if given.domain else getattr(items, "columns", [])
            table = replace(table, frame=table.frame.drop(columns=features, errors="ignore"))
    elif not named and path.suffix.lower() != ".h5ad":
        return None
    elif path.suffix.lower() not in (".h5ad", ".npz"):
        raise InputError(f"{path} is no table. Give --domains a table of each item's id and domain.")
    labels = read_labels(table, id=by_id, label=False, domain=given.domain)
    if labels.domains is None:
        if given.domains:
            raise InputError(f"{path.name}: it is unclear which column is the domain. Give --domain.")
        return None
    return labels.align(items.ids, skip_unknown=True)[1]


def own_format(inputs: "Inputs") -> Preprocessor:
    """The preprocessing of the user's images or features, before any pretrained encoder."""
    return getattr(inputs.pretrained, "images", inputs.preprocessor)


def model_files(run: Path) -> list[Path]:
    """The files of a saved model, in its own folder or in that of a fit."""
    return [*run.glob("model.json"), *run.glob("*.safetensors"), *run.glob("model/*")]


def check_output(output: Path, overwrite: bool) -> None:
    """Refuse a path that cannot become a new CSV file."""
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give -o a file, such as {output / 'new.csv'}.")
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists. Choose another -o, or replace it with --overwrite.")
    if output.suffix.lower() in (".xlsx", ".xls", ".tsv", ".json", ".jsonl", ".parquet"):
        raise InputError(f"The results are written as CSV. Give -o {output.with_suffix('.csv')}.")
    check_writable(output.parent)


def refuse_inputs(output: Path, inputs: Iterable[Path]) -> None:
    if any(same_file(output, path) for path in inputs):
        raise InputError(f"{output} is an input of this command, and is never replaced. Choose another -o.")


def _as_fitted(inputs: "Inputs", source: Path) -> dict[str, object]:
    """Keywords for `read_items`, so that images are decoded once and no feature is taken for the id."""
    if is_table(source) and (column := getattr(inputs.pretrained, "column", None)):
        texts = [name for name, kind in inputs.beside.items() if kind == "text"]
        return {"features": [column, *inputs.beside], "categorical": [column, *texts]}
    fitted = own_format(inputs).to_dict()
    if is_table(source):
        columns = fitted["columns"] if fitted.get("named") else []
        text = [column["name"] for column in columns if column["type"] == "text"]
        return {"features": [column["name"] for column in columns] or None, "categorical": text}
    if fitted.get("channels") not in (1, 3) or source.suffix.lower() in (".npy", ".npz"):
        return {}
    return {"size": (fitted["height"], fitted["width"]), "channels": fitted["channels"]}
