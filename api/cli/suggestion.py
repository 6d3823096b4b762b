"""`unbraid suggest`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import unbraid
from unbraid.cli import options
from unbraid.cli.item_table import ItemTable
from unbraid.cli.prediction import check_output, model_files, refuse_inputs
from unbraid.cli.reading import Reader, is_table
from unbraid.cli.terminal import Terminal
from unbraid.data import InputError, write_csv

if TYPE_CHECKING:
    from unbraid.rovae.estimator import ROVAE

USUAL_COUNT = 100


def suggest(
    terminal: Terminal,
    source: Path,
    output: Path,
    overwrite: bool,
    count: int | None,
    seed: int,
    study: options.SuggestOptions,
    dialect: options.Dialect,
) -> None:
    source = source.expanduser()
    output = output.expanduser()
    refuse_inputs(
        output, [source, *(path for path in source.parents if path.is_file()), *model_files(source)]
    )
    refuse_inputs(output, filter(None, [study.items]))
    check_output(output, overwrite)
    path = study.items or (source if is_table(source) else None)
    if path is None and (study.within or study.id):
        flag = "--within" if study.within else "--id"
        raise InputError(f"{flag} names a column of a table with a row for each item. Give it as --items.")
    reading = options.arguments(options.NewItemOptions(id=study.id), dialect)
    table = None if path is None else ItemTable.read(path, **reading)

    if any(file.name == "model.json" for file in model_files(source)):
        ranker = unbraid.load(source, device="cpu")
        if not isinstance(ranker, unbraid.ROVAE):
            raise InputError(f"{source} holds no ROVAE, and only that suggests comparisons.")
    else:
        if is_table(source):
            ids = ItemTable.read(source, **reading).ids
        else:
            ids = Reader(terminal, options.NewItemOptions(), options.Dialect()).items(source).ids
        ranker = unbraid.ROVAE(progress=False).fit(None, None, items=ids)
    within = table.groups(study.within, ranker.votes_.ids) if table else None
    if within is None:
        within = _groups_of_run(source, ranker.votes_.ids)
    first_design = 0 if len(ranker.votes_) else len(ranker.votes_.ids)  # so many pairs connect the items
    count = count or min(max(USUAL_COUNT, first_design), possible_pairs(ranker, within))
    pairs = ranker.suggest(max(count, 1), within=within, random_state=seed)
    write_csv(pairs.assign(outcome=""), output)
    terminal.say(
        f"Wrote {len(pairs):,} pair(s) to {output}. Fill in its column outcome with left, right or tie, "
        "and it is a table of votes."
    )


def _groups_of_run(run: Path, ids: list[str]) -> pd.Series | None:
    """The groups of a run that was fitted with --within."""
    if not (run / "model").is_dir() or not (run / "scores.csv").exists():
        return None
    scores = ItemTable.read(run / "scores.csv")
    return scores.groups("group", ids) if "group" in scores.table.labels else None


def possible_pairs(ranker: "ROVAE", within: pd.Series | None) -> int:
    """How many different pairs `ranker` can suggest."""
    from unbraid.inference.ranking.suggestions import count_pairs
    from unbraid.rovae.study import groups_of

    ids = ranker.votes_.ids
    return count_pairs(np.zeros(len(ids), int) if within is None else groups_of(within, ids, "within"))
