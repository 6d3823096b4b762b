"""The flags that commands share, by the keyword of a reader or an estimator that each sets."""

import csv
from pathlib import Path
from typing import Annotated

from unbraid.cli.binding import Flag, panel
from unbraid.data.errors import InputError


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
    return False if [name.casefold() for name in names] == ["none"] else names


def _separator(text: str) -> str:
    return {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)


def _column(help: str) -> Flag:
    return Flag(help, metavar="COLUMN")


def _column_or_none(help: str) -> Flag:
    return Flag(help, metavar="COLUMN", parse=lambda name: False if name.casefold() == "none" else name)


def _list(help: str, names: str = "") -> Flag:
    return Flag(help, list[str], names, "A,B", parse=_names)


def _codes(help: str) -> Flag:
    return Flag(help, parse=lambda codes: _names([codes]) or [""])


def _table(help: str) -> Flag:
    return Flag(help, Path, metavar="TABLE")


_RUN = panel(
    "Run",
    output=Flag("The folder for the results.", Path, "--output -o", "RUN", default=...),
    resume=Flag("Go on from the checkpoint in RUN.", bool, "--resume", default=False),
    overwrite=Flag("Replace the earlier run in RUN.", bool, "--overwrite", default=False),
    checkpoint_every=Flag("Steps between checkpoints.", int, default=100),
    refit=Flag("After the test on held-out data, train again on all.", bool, default=True),
    skip_unknown=Flag("Leave out votes and labels whose id fits no item.", bool, "--skip-unknown"),
)
_DIALECT = panel(
    "Table format",
    header=Flag("Whether the first row names the columns.", bool),
    separator=Flag("One character, tab or space.", parse=_separator),
    encoding=Flag("Such as utf-8 or cp1252."),
    sheet=Flag("The worksheet of a workbook."),
    skip_lines=Flag("Lines to pass over at the top.", int),
    decimal=Flag("A point or a comma, where any table leaves doubt."),
    skip_bad=Flag("Leave out corrupt rows.", bool, "--skip-bad"),
)
_CASE = panel("Table format", match_case=Flag("Whether Elm and elm differ.", bool))
_ITEMS_DIALECT = panel(
    "Table format of ITEMS, if it is a table of its own",
    items_id=_column_or_none("Its ids, if --id names another column."),
    items_header=Flag("As --header.", bool),
    items_separator=Flag("As --separator.", parse=_separator),
    items_encoding=Flag("As --encoding."),
    items_sheet=Flag("As --sheet."),
    items_skip_lines=Flag("As --skip-lines.", int),
)
_COMPARISONS = panel(
    "Comparisons",
    winner=_column("The winner. A COLUMN is a header or a position from 0."),
    loser=_column("The loser."),
    left=_column("The first item."),
    right=_column("The second item."),
    outcome=_column("Which of left and right won."),
    annotator=_column("Who voted."),
    count=_column("How many votes the row stands for."),
    left_count=_column("In place of an outcome, how often left won."),
    right_count=_column("How often right won."),
    tie_count=_column("How often they tied."),
    left_score=_column("In place of an outcome, left's score."),
    right_score=_column("Right's score. The higher one wins."),
    grade=_column("In place of an outcome, grades such as 'A much better' or -3 to 3."),
    probability=_column("Or a judge's probability that left wins."),
    weight=_column("How much the row counts. Fractions are allowed."),
    left_wins=_codes("The outcomes that mean left won, as 1 or 1,2."),
    right_wins=_codes("The outcomes that mean right won."),
    tie=_codes("The outcomes that mean a tie."),
    layout=Flag("wide (a column per annotator), matrix, or lists (of votes in a cell)."),
    select=Flag("Keep only such rows. May be repeated.", list[str], metavar="COLUMN=VALUE", parse=_selection),
    ignore=_list("Columns to pass over."),
    known_ids=_list("Words such as null or tie that are items, and not gaps."),
)
_CHOICES = panel(
    "Choices among several",
    shown=_list("The items shown: several columns, or one."),
    best=_column("The item picked as the best."),
    worst=_column("The item picked as the worst."),
    ranks=_list("The rank of each item shown. Lowest is best."),
    unranked=_list("Ranks that mean not ranked; '' for none."),
    order=_list("Columns that hold the items from best to worst."),
    answer=_list("With a row for each item shown, the answer's id."),
)
_STUDY = panel(
    "Study",
    covariates=_list(
        "A column that may favour the left item: home, neutral=false or 'length_a - length_b'.", "--covariate"
    ),
    items=_table("The ids of all items, with or without votes, and their groups."),
    groups=_column("In --items or ITEMS: items that belong together, as a patient's visits."),
    within=_column("In --items or ITEMS: rank, and suggest pairs, within its groups."),
)
_DESIGN = panel(
    "Study",
    within=_column("In --items or SOURCE: both items of a pair share its value."),
    items=_table("Each item's id and group, if SOURCE is no table."),
    id=_column_or_none("The ids in that table, or none for the rows' numbers."),
)
_LABELS = panel(
    "Labels",
    label=_column("The class: a header, a position from 0, or a level of folders."),
    domain=_column_or_none("The domain, likewise, or none."),
    unlabelled=_list("Words that mean no label; '' for none at all."),
)
_DOMAINS = panel(
    "Domains",
    domains=_table("Each item's id and domain. It may be ITEMS."),
    domain=_column("The domain, in that table."),
)
_NEW_ITEMS = panel(  # what a fitted model does not already know about its items
    "Items",
    id=_column_or_none("The ids in a table of items or labels, or none."),
    key=Flag("The array to use from an .npz file."),
    axes=Flag("NHW, NCHW or NHWC, for an array of images."),
    columns=_table("Features beside the images, with a row for each."),
    skip_unreadable=Flag("Leave out unreadable images.", bool, "--skip-unreadable"),
)
_ITEMS = _NEW_ITEMS | panel(
    "Items",
    size=Flag("Scale images to a side, or HEIGHTxWIDTH.", parse=_size),
    channels=Flag("1 for grey, 3 for colour.", int),
    features=_list("The columns to use."),
    exclude=_list("Columns not to use."),
    categorical=_list("Columns whose numbers are categories."),
)
_ROVAE = panel(
    "Model",
    trust=Flag("crowd (the default), gaussian (the paper's), mixture or none."),
    objective=Flag("default, or paper for the paper's loss alone."),
    inference=Flag("What gives the intervals: auto, ep, nuts (real chains) or svi."),
    chains=Flag("How many chains NUTS runs.", int),
    draws=Flag("Draws in each chain.", int),
    alpha=Flag("Weight of the votes.", float),
    beta_w=Flag("First weight of the KL of trust.", float),
    mu_w=Flag("Mean of the Gaussian prior on trust.", float),
    sigma_w=Flag("Its standard deviation.", float),
    reliability_prior=Flag("Beta prior on an annotator's reliability.", tuple[float, float], metavar="A B"),
)
_DIVA = panel(
    "Model",
    architecture=Flag("compact, paper-mnist or paper-malaria."),
    objective=Flag("default, or paper for its equations alone."),
    alpha_y=Flag("Weight of the class classifier.", float),
    gamma=Flag("Or that weight per share of labelled rows.", float),
    warmup_steps=Flag("Steps until beta is reached.", int),
    smoothing=Flag("Radius of a penalty that gets more out of unlabelled rows, as 0.05.", float),
    class_prior=Flag("For unlabelled rows: labelled or uniform."),
)
_NETWORKS = panel(
    "Model",
    alpha_d=Flag("Weight of the domain classifier.", float),
    beta=Flag("Weight of the KL terms.", float),
    latent_dim=Flag("Size of each latent vector.", int),
    backbone=Flag("A pretrained image or text encoder."),
    backbone_size=Flag("The side of the images that it sees.", int),
)
_TRAINING = panel(
    "Training",
    max_steps=Flag("Training steps.", int, "--steps"),
    flow_steps=Flag("Steps of learning to draw images, or 0.", int),
    batch_size=Flag("Votes or rows in a step.", int),
    learning_rate=Flag("The highest learning rate.", float),
    weight_decay=Flag("AdamW's weight decay.", float),
    augment=Flag(
        "Changes to images, such as shift,mirror, or none.", list[str], metavar="A,B", parse=_augmentations
    ),
    validation_fraction=Flag("Share to test on; 0 tests nothing.", float, default=0.1),
    patience=Flag("Stop after so many checks without a gain.", int),
    random_state=Flag("Random by default.", int, "--seed"),
    device=Flag("auto, cpu, cuda or cuda:1."),
    compile=Flag("Use torch.compile.", bool, "--compile"),
    bfloat16=Flag("Run the networks in bfloat16.", bool, "--bfloat16"),
    progress=Flag("Show a progress bar. By default in a terminal.", bool),
)

Run = Annotated[dict, _RUN]
Dialect = Annotated[dict, _DIALECT]
ItemsDialect = Annotated[dict, _ITEMS_DIALECT]
Votes = Annotated[dict, _COMPARISONS | _CASE | _CHOICES]
Study = Annotated[dict, _STUDY]
Design = Annotated[dict, _DESIGN]
Labels = Annotated[dict, _LABELS | _CASE]
Domains = Annotated[dict, _DOMAINS]
NewItems = Annotated[dict, _NEW_ITEMS]
Items = Annotated[dict, _ITEMS]
Rovae = Annotated[dict, _ROVAE | _NETWORKS | _TRAINING]
Diva = Annotated[dict, _DIVA | _NETWORKS | _TRAINING]
