"""The commands and their arguments. Each imports its work on first use, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.binding import command
from unbraid.cli.terminal import Terminal

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
fit = typer.Typer(no_args_is_help=True, help="Train a model, and write its results and a report to a folder.")
app.add_typer(fit, name="fit")

_ITEMS = "A folder or zip of images, an .npy or .npz file, or a table of features or texts."
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:1.")]
OutputFolder = Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="The folder for the results.")]
OutputFile = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The CSV file to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace FILE if it exists.")]
Kind = Literal["comparisons", "labels", "items"]


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False) -> None:
    """Scores from noisy comparisons (ROVAE) and classifiers for unseen domains (DIVA)."""
    if version:
        print(f"unbraid {unbraid.__version__}")
        raise typer.Exit


@command(app, "demo")
def demo(
    terminal: Terminal,
    output: OutputFolder = Path("unbraid-demo"),
    steps: Annotated[int | None, Option(min=1, help="Training steps.")] = None,
    device: Device = "auto",
    seed: Annotated[int, Option(min=0, help="The random seed.")] = 0,
) -> None:
    """See unbraid at work, without data of your own."""
    from unbraid.experiments.demo import run

    run(output, steps=steps, device=device, seed=seed)


@command(app, "inspect")
def inspect(
    terminal: Terminal,
    table: Annotated[Path, Argument(metavar="TABLE", help="Comparisons, labels or items, as for fit.")],
    *,
    kind: Annotated[Kind | None, Option("--as", help="What it holds. Recognised by default.")] = None,
    votes: options.Votes,
    labels: options.Labels,
    of_items: options.Items,
    dialect: options.Dialect,
) -> None:
    """Show what is understood of a table or a folder, before any training."""
    from unbraid.cli.inspection import show
    from unbraid.cli.reading import Reader

    show(Reader(terminal, of_items, dialect), table, kind, votes, labels)


@command(fit, "rovae")
def fit_rovae(
    terminal: Terminal,
    paths: Annotated[
        list[Path],
        Argument(
            metavar="[ITEMS] COMPARISONS",
            help=f"ITEMS: {_ITEMS} Leave it out to rank from the votes alone. COMPARISONS: A table of votes.",
        ),
    ],
    *,
    run: options.Run,
    votes: options.Votes,
    study: options.Study,
    dialect: options.Dialect,
    of_items: options.Items,
    items_dialect: options.ItemsDialect,
    domains: options.Domains,
    model: options.Rovae,
) -> None:
    """Learn a score from noisy comparisons, and how far to trust each of them."""
    from unbraid.cli.outputs import claimed
    from unbraid.cli.reading import Reader
    from unbraid.cli.study import read_study

    reader = Reader(terminal, of_items, dialect, items_dialect, "skip_unknown" in run)
    with claimed(terminal, run, [*paths, domains.get("domains"), study.get("items")]) as folder:
        found = read_study(reader, paths, votes, study, domains, model)
        from unbraid.cli.fit_rovae import fit_rovae  # only now, so that bad input does not wait for torch

        fit_rovae(terminal, folder, found, model)


@command(fit, "diva")
def fit_diva(
    terminal: Terminal,
    items: Annotated[Path, Argument(metavar="ITEMS", help=_ITEMS)],
    labels: Annotated[
        Path, Argument(metavar="LABELS", help="A table, which may be ITEMS, or domain/class/image folders.")
    ],
    *,
    run: options.Run,
    hold_out_domain: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Train without this domain, and test on it. May be repeated."),
    ] = None,
    leave_domains_out: Annotated[
        bool, Option("--leave-domains-out", help="Also test on each domain after training without it.")
    ] = False,
    columns: options.Labels,
    dialect: options.Dialect,
    of_items: options.Items,
    items_dialect: options.ItemsDialect,
    model: options.Diva,
) -> None:
    """Learn a classifier for unseen domains, from labelled and unlabelled rows."""
    from unbraid.cli.outputs import claimed
    from unbraid.cli.reading import Reader

    reader = Reader(terminal, of_items, dialect, items_dialect, "skip_unknown" in run)
    with claimed(terminal, run, [items, labels]) as folder:
        found = reader.labelled_items(items, labels, columns)
        from unbraid.cli.fit_diva import fit_diva  # only now, so that bad input does not wait for torch

        model["unlabelled"] = columns.get("unlabelled")
        fit_diva(terminal, folder, *found, hold_out_domain or [], leave_domains_out, model)


@command(app, "predict")
def predict(
    terminal: Terminal,
    run: Annotated[Path, Argument(metavar="RUN", help="The folder of a fit, or of a saved model.")],
    items: Annotated[Path, Argument(metavar="ITEMS", help=f"{_ITEMS} Or one image.")],
    *,
    output: OutputFile,
    overwrite: Overwrite = False,
    device: Device = "auto",
    backbone: Annotated[
        str | None, Option(metavar="FOLDER", help="Where the model's pretrained encoder has moved to.")
    ] = None,
    adapt: Annotated[
        bool, Option("--adapt", help="For DIVA: first infer the items' site, or each one that they name.")
    ] = False,
    domains: options.Domains,
    of_items: options.NewItems,
    dialect: options.Dialect,
) -> None:
    """Score or classify new items with a fitted model."""
    from unbraid.cli.outputs import check_output
    from unbraid.cli.prediction import predict
    from unbraid.cli.reading import Reader

    output = check_output(output, overwrite, run, items, domains.get("domains"))
    estimator = unbraid.load(run.expanduser(), device=device, backbone=backbone)
    predict(Reader(terminal, of_items, dialect), estimator, items, output, adapt, domains)


@command(app, "suggest")
def suggest(
    terminal: Terminal,
    source: Annotated[
        Path,
        Argument(metavar="SOURCE", help="The folder of a fit. Before any votes: images or a table of ids."),
    ],
    *,
    output: OutputFile,
    overwrite: Overwrite = False,
    pairs: Annotated[
        int | None, Option("--pairs", "-n", min=1, help="How many: 100, or enough to connect new items.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the pairs and of their sides.")] = 0,
    study: options.Design,
    dialect: options.Dialect,
) -> None:
    """Write the pairs to ask about first, or next."""
    from unbraid.cli.outputs import check_output
    from unbraid.cli.suggestion import suggest

    output = check_output(output, overwrite, source, study.get("items"))
    suggest(terminal, source.expanduser(), output, pairs, seed, study, dialect)


@command(app, "reproduce")
def reproduce(
    terminal: Terminal,
    experiment: Annotated[str | None, Argument(help="Leave it out to list the experiments.")] = None,
    budget: Annotated[str, Option(metavar="NAME", help="How long to train.")] = "quick",
    output: OutputFolder = Path("unbraid-results"),
    seeds: Annotated[int | None, Option(min=1, help="How many seeds to run.")] = None,
    jobs: Annotated[int, Option(help="How many runs at a time; -1 uses every core.")] = 1,
    backend: Annotated[str | None, Option(metavar="NAME", help="A joblib back end.")] = None,
    device: Device = "auto",
    only: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Keep only such runs. May be repeated.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the runs without starting them.")] = False,
) -> None:
    """Run an experiment of the papers, or list them."""
    from unbraid.experiments.catalogue import listing, reproduce

    if experiment is None:
        summaries = listing()
        width = max(map(len, summaries))
        terminal.say("\n".join(f"{name:{width}}  {summary}" for name, summary in summaries.items()))
        return
    where: dict = {"output": output, "jobs": jobs, "backend": backend, "device": device}
    reproduce(experiment, budget=budget, seeds=seeds, only=only or None, dry_run=dry_run, **where)
