"""Groups of options. A field has the name of the keyword that it sets, and None leaves that keyword out."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from unbraid.data.errors import InputError

_RUN, _VOTES, _LABELS, _DOMAINS = "Run", "Comparisons", "Labels", "Domains"
_FORMAT, _ITEMS, _MODEL, _TRAINING = "Table format", "Items", "Model", "Training"
_CHOICES = "Choices among several"
_STUDY = "Study"
_ITEMS_TABLE = "Table format of ITEMS, if it is a table of its own"


def _option(panel: str, help: str, *flags: str, metavar: str | None = None) -> object:
    return Option(*flags, help=help, metavar=metavar, rich_help_panel=panel)


def _column(panel: str, help: str) -> object:
    return _option(panel, help, metavar="COLUMN")


def _list(panel: str, help: str, *flags: str) -> object:
    return _option(panel, help, *flags, metavar="A,B")


MatchCase = Annotated[
    bool | None, _option(_FORMAT, "Whether Elm and elm differ.", "--match-case/--no-match-case")
]


@dataclass(frozen=True)
class RunOptions:
    output: Annotated[Path, _option(_RUN, "The folder for the results.", "--output", "-o", metavar="RUN")]
    resume: Annotated[bool, _option(_RUN, "Go on from the checkpoint in RUN.", "--resume")] = False
    overwrite: Annotated[bool, _option(_RUN, "Replace the earlier run in RUN.", "--overwrite")] = False
    checkpoint_every: Annotated[int, _option(_RUN, "Steps between checkpoints.")] = 100
    refit: Annotated[
        bool, _option(_RUN, "After the test on held-out data, train again on all.", "--refit/--no-refit")
    ] = True
    skip_unknown: Annotated[
        bool, _option(_RUN, "Leave out votes and labels whose id fits no item.", "--skip-unknown")
    ] = False


@dataclass(frozen=True)
class Dialect:
    header: Annotated[
        bool | None, _option(_FORMAT, "Whether the first row names the columns.", "--header/--no-header")
    ] = None
    separator: Annotated[str | None, _option(_FORMAT, "One character, tab or space.")] = None
    encoding: Annotated[str | None, _option(_FORMAT, "Such as utf-8 or cp1252.")] = None
    sheet: Annotated[str | None, _option(_FORMAT, "The worksheet of a workbook.")] = None
    skip_lines: Annotated[int | None, _option(_FORMAT, "Lines to pass over at the top.")] = None
    decimal: Annotated[str | None, _option(_FORMAT, "A point or a comma, where any table leaves doubt.")] = (
        None
    )
    skip_bad: Annotated[bool | None, _option(_FORMAT, "Leave out corrupt rows.", "--skip-bad")] = None


@dataclass(frozen=True)
class ItemsTable:
    """`fit` may read two tables. The plain flags describe the second, and these describe ITEMS."""

    items_id: Annotated[str | None, _column(_ITEMS_TABLE, "Its ids, if --id names another column.")] = None
    items_header: Annotated[
        bool | None, _option(_ITEMS_TABLE, "As --header.", "--items-header/--no-items-header")
    ] = None
    items_separator: Annotated[str | None, _option(_ITEMS_TABLE, "As --separator.")] = None
    items_encoding: Annotated[str | None, _option(_ITEMS_TABLE, "As --encoding.")] = None
    items_sheet: Annotated[str | None, _option(_ITEMS_TABLE, "As --sheet.")] = None
    items_skip_lines: Annotated[int | None, _option(_ITEMS_TABLE, "As --skip-lines.")] = None


@dataclass(frozen=True)
class VoteOptions:
    winner: Annotated[
        str | None, _column(_VOTES, "The winner. A COLUMN is a header or a position from 0.")
    ] = None
    loser: Annotated[str | None, _column(_VOTES, "The loser.")] = None
    left: Annotated[str | None, _column(_VOTES, "The first item.")] = None
    right: Annotated[str | None, _column(_VOTES, "The second item.")] = None
    outcome: Annotated[str | None, _column(_VOTES, "Which of left and right won.")] = None
    annotator: Annotated[str | None, _column(_VOTES, "Who voted.")] = None
    count: Annotated[str | None, _column(_VOTES, "How many votes the row stands for.")] = None
    left_count: Annotated[str | None, _column(_VOTES, "In place of an outcome, how often left won.")] = None
    right_count: Annotated[str | None, _column(_VOTES, "How often right won.")] = None
    tie_count: Annotated[str | None, _column(_VOTES, "How often they tied.")] = None
    left_score: Annotated[str | None, _column(_VOTES, "In place of an outcome, left's score.")] = None
    right_score: Annotated[str | None, _column(_VOTES, "Right's score. The higher one wins.")] = None
    grade: Annotated[
        str | None, _column(_VOTES, "In place of an outcome, grades such as 'A much better' or -3 to 3.")
    ] = None
    probability: Annotated[str | None, _column(_VOTES, "Or a judge's probability that left wins.")] = None
    weight: Annotated[str | None, _column(_VOTES, "How much the row counts. Fractions are allowed.")] = None
    left_wins: Annotated[str | None, _option(_VOTES, "The outcomes that mean left won, as 1 or 1,2.")] = None
    right_wins: Annotated[str | None, _option(_VOTES, "The outcomes that mean right won.")] = None
    tie: Annotated[str | None, _option(_VOTES, "The outcomes that mean a tie.")] = None
    layout: Annotated[
        str | None, _option(_VOTES, "wide (a column per annotator), matrix, or lists (of votes in a cell).")
    ] = None
    select: Annotated[
        list[str] | None, _option(_VOTES, "Keep only such rows. May be repeated.", metavar="COLUMN=VALUE")
    ] = None
    ignore: Annotated[list[str] | None, _list(_VOTES, "Columns to pass over.")] = None
    match_case: MatchCase = None
    shown: Annotated[list[str] | None, _list(_CHOICES, "The items shown: several columns, or one.")] = None
    best: Annotated[str | None, _column(_CHOICES, "The item picked as the best.")] = None
    worst: Annotated[str | None, _column(_CHOICES, "The item picked as the worst.")] = None
    ranks: Annotated[list[str] | None, _list(_CHOICES, "The rank of each item shown. Lowest is best.")] = None
    unranked: Annotated[list[str] | None, _list(_CHOICES, "Ranks that mean not ranked; '' for none.")] = None
    order: Annotated[list[str] | None, _list(_CHOICES, "Columns that hold the items from best to worst.")] = (
        None
    )
    answer: Annotated[
        list[str] | None, _list(_CHOICES, "With a row for each item shown, the answer's id.")
    ] = None


@dataclass(frozen=True)
class StudyOptions:
    covariates: Annotated[
        list[str] | None,
        _list(
            _STUDY,
            "A column that may favour the left item: home, neutral=false or 'length_a - length_b'.",
            "--covariate",
        ),
    ] = None
    items: Annotated[
        Path | None,
        _option(_STUDY, "The ids of all items, with or without votes, and their groups.", metavar="TABLE"),
    ] = None
    groups: Annotated[
        str | None, _column(_STUDY, "In --items or ITEMS: items that belong together, as a patient's visits.")
    ] = None
    within: Annotated[
        str | None, _column(_STUDY, "In --items or ITEMS: rank, and suggest pairs, within its groups.")
    ] = None


@dataclass(frozen=True)
class SuggestOptions:
    within: Annotated[
        str | None, _column(_STUDY, "In --items or SOURCE: both items of a pair share its value.")
    ] = None
    items: Annotated[
        Path | None, _option(_STUDY, "Each item's id and group, if SOURCE is no table.", metavar="TABLE")
    ] = None
    id: Annotated[str | None, _column(_STUDY, "The ids in that table, or none for the rows' numbers.")] = None


@dataclass(frozen=True)
class LabelOptions:
    label: Annotated[
        str | None, _column(_LABELS, "The class: a header, a position from 0, or a level of folders.")
    ] = None
    domain: Annotated[str | None, _column(_LABELS, "The domain, likewise, or none.")] = None
    unlabelled: Annotated[
        list[str] | None, _list(_LABELS, "Words that mean no label; '' for none at all.")
    ] = None
    match_case: MatchCase = None


@dataclass(frozen=True)
class DomainOptions:
    domains: Annotated[
        Path | None, _option(_DOMAINS, "Each item's id and domain. It may be ITEMS.", metavar="TABLE")
    ] = None
    domain: Annotated[str | None, _column(_DOMAINS, "The domain, in that table.")] = None


@dataclass(frozen=True)
class NewItemOptions:
    """What a fitted model does not already know about its items."""

    id: Annotated[str | None, _column(_ITEMS, "The ids in a table of items or labels, or none.")] = None
    key: Annotated[str | None, _option(_ITEMS, "The array to use from an .npz file.")] = None
    axes: Annotated[str | None, _option(_ITEMS, "NHW, NCHW or NHWC, for an array of images.")] = None
    columns: Annotated[
        Path | None, _option(_ITEMS, "Features beside the images, with a row for each.", metavar="TABLE")
    ] = None
    skip_unreadable: Annotated[
        bool | None, _option(_ITEMS, "Leave out unreadable images.", "--skip-unreadable")
    ] = None


@dataclass(frozen=True)
class ItemOptions(NewItemOptions):
    size: Annotated[str | None, _option(_ITEMS, "Scale images to a side, or HEIGHTxWIDTH.")] = None
    channels: Annotated[int | None, _option(_ITEMS, "1 for grey, 3 for colour.")] = None
    features: Annotated[list[str] | None, _list(_ITEMS, "The columns to use.")] = None
    exclude: Annotated[list[str] | None, _list(_ITEMS, "Columns not to use.")] = None
    categorical: Annotated[list[str] | None, _list(_ITEMS, "Columns whose numbers are categories.")] = None


@dataclass(frozen=True)
class RovaeOptions:
    trust: Annotated[
        str | None, _option(_MODEL, "crowd (the default), gaussian (the paper's), mixture or none.")
    ] = None
    objective: Annotated[str | None, _option(_MODEL, "default, or paper for the paper's loss alone.")] = None
    inference: Annotated[
        str | None, _option(_MODEL, "What gives the intervals: auto, ep, nuts (real chains) or svi.")
    ] = None
    chains: Annotated[int | None, _option(_MODEL, "How many chains NUTS runs.")] = None
    draws: Annotated[int | None, _option(_MODEL, "Draws in each chain.")] = None
    alpha: Annotated[float | None, _option(_MODEL, "Weight of the votes.")] = None
    beta_w: Annotated[float | None, _option(_MODEL, "First weight of the KL of trust.")] = None
    mu_w: Annotated[float | None, _option(_MODEL, "Mean of the Gaussian prior on trust.")] = None
    sigma_w: Annotated[float | None, _option(_MODEL, "Its standard deviation.")] = None
    reliability_prior: Annotated[
        tuple[float, float] | None,
        _option(_MODEL, "Beta prior on an annotator's reliability.", metavar="A B"),
    ] = None


@dataclass(frozen=True)
class DivaOptions:
    architecture: Annotated[str | None, _option(_MODEL, "compact, paper-mnist or paper-malaria.")] = None
    objective: Annotated[str | None, _option(_MODEL, "default, or paper for its equations alone.")] = None
    alpha_y: Annotated[float | None, _option(_MODEL, "Weight of the class classifier.")] = None
    gamma: Annotated[float | None, _option(_MODEL, "Or that weight per share of labelled rows.")] = None
    warmup_steps: Annotated[int | None, _option(_MODEL, "Steps until beta is reached.")] = None
    smoothing: Annotated[
        float | None, _option(_MODEL, "Radius of a penalty that gets more out of unlabelled rows, as 0.05.")
    ] = None
    class_prior: Annotated[str | None, _option(_MODEL, "For unlabelled rows: labelled or uniform.")] = None


@dataclass(frozen=True)
class TrainingOptions:
    alpha_d: Annotated[float | None, _option(_MODEL, "Weight of the domain classifier.")] = None
    beta: Annotated[float | None, _option(_MODEL, "Weight of the KL terms.")] = None
    latent_dim: Annotated[int | None, _option(_MODEL, "Size of each latent vector.")] = None
    backbone: Annotated[str | None, _option(_MODEL, "A pretrained image or text encoder.")] = None
    backbone_size: Annotated[int | None, _option(_MODEL, "The side of the images that it sees.")] = None
    max_steps: Annotated[int | None, _option(_TRAINING, "Training steps.", "--steps")] = None
    flow_steps: Annotated[int | None, _option(_TRAINING, "Steps of learning to draw images, or 0.")] = None
    batch_size: Annotated[int | None, _option(_TRAINING, "Votes or rows in a step.")] = None
    learning_rate: Annotated[float | None, _option(_TRAINING, "The highest learning rate.")] = None
    weight_decay: Annotated[float | None, _option(_TRAINING, "AdamW's weight decay.")] = None
    augment: Annotated[
        list[str] | None,
        _list(_TRAINING, "Changes to images, such as shift,mirror, or none."),
    ] = None
    validation_fraction: Annotated[float, _option(_TRAINING, "Share to test on; 0 tests nothing.")] = 0.1
    patience: Annotated[int | None, _option(_TRAINING, "Stop after so many checks without a gain.")] = None
    random_state: Annotated[int | None, _option(_TRAINING, "Random by default.", "--seed")] = None
    device: Annotated[str | None, _option(_TRAINING, "auto, cpu, cuda or cuda:1.")] = None
    compile: Annotated[bool | None, _option(_TRAINING, "Use torch.compile.", "--compile")] = None
    bfloat16: Annotated[bool | None, _option(_TRAINING, "Run the networks in bfloat16.", "--bfloat16")] = None
    progress: Annotated[
        bool | None,
        _option(_TRAINING, "Show a progress bar. By default in a terminal.", "--progress/--no-progress"),
    ] = None


def arguments(*groups: object) -> dict:
    """The options that were given, as the values that readers and estimators take."""
    given = {name: value for group in groups for name, value in vars(group).items() if value is not None}
    return {
        name: _PARSERS.get(name.removeprefix("items_"), lambda same: same)(value)
        for name, value in given.items()
        if value not in ([], ())
    }


def _is_none(word: object) -> bool:
    return str(word).casefold() == "none"


def _names(values: list[str]) -> list[str]:
    """Names from a repeated flag, a list with commas, or both. Double quotes protect a comma."""
    return [name.strip() for row in csv.reader(values) for name in row if name.strip()]


def _size(text: str) -> int | tuple[int, ...]:
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise InputError(
            f"--size {text} cannot be used. Give a side such as 64, or height and width as 48x32."
        )
    return int(text) if len(sides) == 1 else tuple(map(int, sides))


def _selection(conditions: list[str]) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for condition in conditions:
        column, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"--select {condition} cannot be used. Write it as COLUMN=VALUE.")
        wanted.setdefault(column, []).append(value)
    return wanted


def _augmentations(values: list[str]) -> list[str] | bool:
    names = _names(values)
    return False if len(names) == 1 and _is_none(names[0]) else names


_PARSERS: dict[str, Callable] = {
    **dict.fromkeys(("features", "exclude", "categorical", "ignore", "unlabelled"), _names),
    **dict.fromkeys(("shown", "ranks", "unranked", "order", "answer", "covariates"), _names),
    **dict.fromkeys(("left_wins", "right_wins", "tie"), lambda codes: _names([codes]) or [""]),
    **dict.fromkeys(("id", "domain"), lambda column: False if _is_none(column) else column),
    "separator": lambda text: {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text),
    "size": _size,
    "select": _selection,
    "augment": _augmentations,
}
