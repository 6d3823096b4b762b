"""`unbraid suggest`."""

import math
from pathlib import Path

import pandas as pd

import unbraid
from unbraid.cli.reading import Reader, is_table
from unbraid.cli.study import ItemTable, refuse_columns
from unbraid.cli.terminal import Terminal
from unbraid.data import InputError, write_csv

USUAL_COUNT = 100


def suggest(
    terminal: Terminal, source: Path, output: Path, count: int | None, seed: int, study: dict, dialect: dict
) -> None:
    table = None
    if "items" in study or is_table(source):
        table = ItemTable.read(study.get("items", source), study.get("id"), **dialect)
    else:
        refuse_columns(study, "within", "id")

    if (source / "model.json").exists() or (source / "model" / "model.json").exists():
        ranker = unbraid.load(source, device="cpu")
        if not isinstance(ranker, unbraid.ROVAE):
            raise InputError(f"{source} holds no ROVAE, and only that suggests comparisons.")
    else:
        if is_table(source):
            ids = ItemTable.read(source, study.get("id"), **dialect).ids
        else:
            ids = Reader(terminal, {}, {}).items(source).ids
        ranker = unbraid.ROVAE(progress=False).fit(None, None, items=ids)
    ids = ranker.votes_.ids
    within = table.groups(study.get("within"), ids) if table else None
    if within is None:
        within = _groups_of_run(source, ids)
    first_design = 0 if len(ranker.votes_) else len(ids)  # so many pairs connect the items
    count = count or min(max(USUAL_COUNT, first_design), possible_pairs(len(ids), within))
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


def possible_pairs(items: int, within: pd.Series | None) -> int:
    """How many different pairs there are to suggest."""
    sizes = [items] if within is None else within.value_counts()
    return sum(math.comb(size, 2) for size in sizes)
