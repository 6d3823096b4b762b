"""`unbraid predict`, and the table of classes that it shares with `fit diva`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

import unbraid
from unbraid.cli import options
from unbraid.cli.reading import Reader, is_table, same_file
from unbraid.cli.run_folder import check_writable
from unbraid.cli.terminal import Terminal
from unbraid.data import InputError, Items, Preprocessor, write_csv

if TYPE_CHECKING:
    from unbraid.base.inputs import Inputs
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
    item_options: options.NewItemOptions,
    dialect: options.Dialect,
) -> None:
    run, output = run.expanduser(), output.expanduser()
    model_files = [*run.glob("model.json"), *run.glob("*.safetensors"), *run.glob("model/*")]
    _refuse_inputs(output, [source, *(path for path in source.parents if path.is_file()), *model_files])
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give -o a file, such as {output / 'new.csv'}.")
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists. Choose another -o, or replace it with --overwrite.")
    if output.suffix.lower() in (".xlsx", ".xls", ".tsv", ".json", ".jsonl", ".parquet"):
        raise InputError(f"The results are written as CSV. Give -o {output.with_suffix('.csv')}.")
    check_writable(output.parent)

    estimator = unbraid.load(run, device=device, backbone=backbone)
    if estimator.inputs_ is None:
        raise InputError(
            f"{run} was fitted without ITEMS, so it cannot score new ones. Its own scores are in scores.csv."
        )
    items = Reader(terminal, item_options, dialect).items(source, **_as_fitted(estimator.inputs_, source))
    if output.exists():
        _refuse_inputs(output, map(Path, items.paths or ()))
    table = (
        score_table(estimator, items)
        if isinstance(estimator, unbraid.ROVAE)
        else class_table(estimator, items)
    )
    write_csv(table, output)
    terminal.say(f"Wrote {len(table):,} {'score' if 'score' in table else 'prediction'}(s) to {output}.")


def score_table(ranker: "ROVAE", items: Items | None = None) -> pd.DataFrame:
    """By item: its score and its rank among `items` or those of the fit, with intervals, and P(best)."""
    return ranker.scores(items).join(ranker.ranks(items))


def class_table(classifier: "DIVA", items: Items) -> pd.DataFrame:
    """By item: the likeliest class, its probability, and the probability of each class."""
    chances = classifier.predict_proba(items)
    columns = {"predicted": classifier.classes_[chances.argmax(axis=1)], "confidence": chances.max(axis=1)}
    columns |= {f"p_{name}": chance for name, chance in zip(classifier.classes_, chances.T, strict=True)}
    return pd.DataFrame(columns, pd.Index(items.ids, name="item"))


def own_format(inputs: "Inputs") -> Preprocessor:
    """The preprocessing of the user's images or features, before any pretrained encoder."""
    return getattr(inputs.pretrained, "images", inputs.preprocessor)


def _refuse_inputs(output: Path, inputs: Iterable[Path]) -> None:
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
