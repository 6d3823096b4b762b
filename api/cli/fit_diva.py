"""`unbraid fit diva`, from what was read to the files of the run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from unbraid.analysis.report_diva import Classification, Drawn, accuracy, by_domain, diva_report
from unbraid.cli.outputs import RunFolder
from unbraid.cli.prediction import class_table
from unbraid.cli.terminal import Terminal
from unbraid.cli.training import Run, at_most
from unbraid.data import InputError, Items, write_csv
from unbraid.data.errors import listed
from unbraid.diva.cross_validation import leave_domains_out
from unbraid.diva.estimator import DIVA
from unbraid.diva.settings import BATCH_SIZE

_ENCODED_ITEMS, _SWAPPED_IMAGES, _SWAPPED_ROWS, _SWAP_TARGETS, _PRINTED_DOMAINS = 2_000, 6, 500, 6, 30


def fit_diva(
    terminal: Terminal,
    folder: RunFolder,
    items: Items,
    y: np.ndarray,
    domains: np.ndarray | None,
    hold_out: Sequence[str],
    leave_out: bool,
    model: dict,
) -> None:
    unseen = _in_domains(hold_out, domains) if hold_out else np.zeros(len(items), bool)
    seen = ~unseen
    if lost := sorted(set(y[unseen]) - set(y[seen]) - {None}):
        terminal.note(f"Only held-out domains have the class(es) {listed(lost)}. They count as wrong.")
    if leave_out and (domains is None or len(set(domains[seen & pd.notna(y)]) - {None}) < 2):
        raise InputError("--leave-domains-out needs labelled items in at least two training domains.")

    run = Run(terminal, folder)
    data = items.take(seen), y[seen], None if domains is None else domains[seen]
    tested, classifier = run.train(DIVA, model, *data)
    if not terminal.is_first:
        return
    held_out = unseen.copy()
    held_out[seen] = tested.held_out_
    known = ({} if domains is None else {"domain": domains}) | {"label": y, "held_out": held_out}
    predictions = pd.DataFrame(known, pd.Index(items.ids, name="item")).join(class_table(classifier, items))
    tests = predictions.assign(unseen=unseen)
    if run.refitted:  # the delivered model has seen the labels of these rows
        again = class_table(tested, items.take(held_out & seen))[["predicted", "confidence"]]
        tests.loc[again.index, again.columns] = again
    predictions["held_out_predicted"] = tests["predicted"].astype(object).where(held_out, None)
    write_csv(predictions, run.path / "predictions.csv")

    given = seen if run.refitted else ~held_out
    terminal.understood(
        f"Of {len(y):,} items, the saved model was given {given.sum():,} "
        f"({pd.isna(y[given]).sum():,} without a label), and {(~given).sum():,} were kept from it."
    )
    run.note_undrawn(classifier, classifier.batch_size or BATCH_SIZE, given.sum(), "items")
    _say_accuracy(run, tests)
    left_out = _leave_out(run, classifier, data) if leave_out else None
    if domains is not None and not leave_out and not hold_out:
        terminal.say("No figure here is for an unseen domain. To get one, add --leave-domains-out.")

    encoded = at_most(_ENCODED_ITEMS, np.arange(len(items)))
    latents = classifier.encode(items.take(encoded))
    found = Classification(tests, encoded, latents, *_swaps(classifier, data[0]), left_out)
    run.finish(diva_report(found, run.about(classifier, items)))


def _in_domains(names: Sequence[str], domains: np.ndarray | None) -> np.ndarray:
    """Which items belong to the domains that `names` spell, which may be numbers."""
    if domains is None:
        raise InputError("--hold-out-domain needs domains, and LABELS names none. Give --domain.")
    spelled = domains.astype(str).tolist()
    if unknown := [name for name in names if name not in spelled]:
        raise InputError(f"--hold-out-domain {unknown[0]!r} is not among {listed(sorted(set(spelled)), 20)}.")
    if set(names) == set(spelled):
        raise InputError("--hold-out-domain names every domain. Leave at least one to train on.")
    if pd.isna(domains).any():
        raise InputError(
            "--hold-out-domain needs every item's domain, or training might see the held-out one. "
            "Fill them in, or use --leave-domains-out."
        )
    return np.isin(spelled, names)


def _say_accuracy(run: Run, tests: pd.DataFrame) -> None:
    say, unseen = run.terminal.say, tests["unseen"]
    domains = by_domain(tests)
    names = [domain["name"] for domain in domains if domain["unseen"]]
    of_seen = f"random labelled items of the training domains, so seen domains only.{run.caveat}"
    for result, where, split in (
        (accuracy(tests[unseen]), "in unseen domains", f"all the labelled items of {listed(names)}."),
        (accuracy(tests[~unseen]), "on held-out items", of_seen),
    ):
        if result["tested"]:
            say(
                f"Accuracy {where}: {result['accuracy']:.1%} of {result['tested']:,} "
                f"(their commonest class makes up {result['guess']:.1%}).\n  Split: {split}"
            )
            run.note_few(f"Accuracy {where}", result["tested"], "item(s)")
            if result["accuracy"] <= result["guess"] < 1:
                run.terminal.note(
                    f"Accuracy {where} is no better than always naming the commonest class. "
                    "Try more --steps, more labels or, for photos, a --backbone."
                )
    if not accuracy(tests)["tested"]:
        say("No labelled item was held out, so the classifier is untested.")
    elif domains:
        say("Held-out accuracy per domain:")
        width = max(len(str(domain["name"])) for domain in domains[:_PRINTED_DOMAINS])
        for domain in domains[:_PRINTED_DOMAINS]:
            figure = "none held out" if domain["labelled"] else "no labels to test on"
            if domain["tested"]:
                figure = f"{domain['accuracy']:6.1%} of {domain['tested']:,}"
            say(f"  {domain['name']!s:{width}}  {figure}{' (unseen)' if domain['unseen'] else ''}")
        if len(domains) > _PRINTED_DOMAINS:
            say(f"  and {len(domains) - _PRINTED_DOMAINS:,} more, whose items are in predictions.csv")


def _leave_out(run: Run, classifier: DIVA, data: tuple) -> pd.DataFrame:
    run.terminal.say("Leaving each domain out in turn, for DIVA and its baselines.")
    table = leave_domains_out(classifier, *data)
    flat = table.set_axis(["_".join(filter(None, column)).lower() for column in table.columns], axis=1)
    write_csv(flat, run.path / "domains.csv")
    mean = table["accuracy"].mean()
    run.terminal.say(
        f"Accuracy in an unseen domain: {mean['DIVA']:.1%}, and {mean['plain']:.1%} for a plain classifier."
        f"\n  Adapted to each domain: {mean['adapted']:.1%}. Logistic regression: {mean['logistic']:.1%}."
        f"\n  Split: the mean of {len(table):,} domains, each left out in turn. domains.csv has each one."
    )
    return table


def _swaps(classifier: DIVA, items: Items) -> tuple[dict[str, dict[object, Drawn]], Drawn | None]:
    """Some items redrawn as each of a few classes and domains, and as they are."""
    inputs, rows = classifier.inputs_, np.arange(len(items))
    if not inputs or (inputs.pretrained and classifier.second_level_ is None):
        return {}, None
    if inputs.images and inputs.images.shape[0] not in (1, 3):
        return {}, None
    some = items.take(at_most(_SWAPPED_IMAGES if inputs.images else _SWAPPED_ROWS, rows))
    classes, domains = (
        known[:_SWAP_TARGETS].tolist() for known in (classifier.classes_, classifier.domains_)
    )
    swaps = {"class": {name: classifier.swap(some, y=name) for name in classes}}
    if len(domains) > 1:
        swaps["domain"] = {name: classifier.swap(some, domain=name) for name in domains}
    reader = inputs.images or inputs.preprocessor
    return swaps, reader.inverse(reader.transform(some)[:])
