"""`unbraid fit diva`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import unbraid
from unbraid.cli import options
from unbraid.cli.prediction import class_table
from unbraid.cli.reading import Reader
from unbraid.cli.training import Run, at_most
from unbraid.data import InputError, Items, write_csv
from unbraid.data.item_base import listed

if TYPE_CHECKING:
    from unbraid.diva.estimator import DIVA

_ENCODED_ITEMS, _SWAPPED_IMAGES, _SWAPPED_ROWS, _SWAP_TARGETS, _PRINTED_DOMAINS = 2_000, 6, 500, 6, 30


def fit_diva(
    run: Run,
    reader: Reader,
    items_path: Path,
    labels_path: Path,
    columns: options.LabelOptions,
    hold_out: Sequence[str],
    arguments: Mapping[str, object],
) -> None:
    items, y, domains = reader.labelled_items(items_path, labels_path, columns)
    unseen = _named_domains(hold_out, domains)
    if domains is None and columns.domain is None:
        reader.terminal.note(
            "LABELS names no domains, so all items count as one. If it has them, give --domain."
        )
    seen = np.ones(len(items), bool) if domains is None else ~pd.Series(domains).isin(unseen).to_numpy()
    if lost := sorted(set(y[~seen]) - set(y[seen]) - {None}):
        reader.terminal.note(f"Only held-out domains have the class(es) {listed(lost)}. They count as wrong.")

    arguments = {**arguments, "unlabelled": options.arguments(columns).get("unlabelled")}
    tested, classifier = run.train(
        unbraid.DIVA, arguments, items.take(seen), y[seen], None if domains is None else domains[seen]
    )
    if not reader.terminal.is_first:
        return
    held_out = ~seen
    held_out[seen] = tested.held_out_
    known = ({} if domains is None else {"domain": domains}) | {"label": y, "held_out": held_out}
    predictions = pd.DataFrame(known, pd.Index(items.ids, name="item")).join(class_table(classifier, items))
    tests = predictions["predicted"].astype(object).where(held_out, None)
    if run.refitted:  # the delivered model has seen the labels of these rows
        tests[held_out & seen] = tested.predict(items.take(held_out & seen))
    write_csv(predictions.assign(held_out_predicted=tests), run.path / "predictions.csv")
    _say_counts(run, classifier, y, held_out if not run.refitted else ~seen)
    predictions["predicted"] = tests
    _say_accuracy(run, predictions, unseen)
    run.finish(_report(run, classifier, items, predictions, unseen, np.flatnonzero(seen)))


def _named_domains(names: Sequence[str], domains: np.ndarray | None) -> list[object]:
    """The domains that `names` spell, which may be numbers."""
    if not names:
        return []
    if domains is None:
        raise InputError("--hold-out-domain needs domains, and LABELS names none. Give --domain.")
    spelled = {str(domain): domain for domain in domains}
    if unknown := [name for name in names if name not in spelled]:
        raise InputError(f"--hold-out-domain {unknown[0]!r} is not among {listed(sorted(spelled), 20)}.")
    if set(names) == spelled.keys():
        raise InputError("--hold-out-domain names every domain. Leave at least one to train on.")
    return [spelled[name] for name in dict.fromkeys(names)]


def _say_counts(run: Run, classifier: "DIVA", y: np.ndarray, kept_out: np.ndarray) -> None:
    from unbraid.diva.estimator import BATCH_SIZE

    run.terminal.understood(
        f"Of {len(y):,} items, the saved model was given {(~kept_out).sum():,} "
        f"({pd.isna(y[~kept_out]).sum():,} without a label), and {kept_out.sum():,} were kept from it."
    )
    run.note_undrawn(classifier, classifier.batch_size or BATCH_SIZE, (~kept_out).sum(), "items")


def _say_accuracy(run: Run, predictions: pd.DataFrame, unseen: list[object]) -> None:
    from unbraid.analysis.report_diva import accuracy, by_domain, split_by_domain

    say = run.terminal.say
    inside, outside = map(accuracy, split_by_domain(predictions, unseen))
    splits = (
        (outside, "in unseen domains", f"all the labelled items of {listed(unseen)}."),
        (inside, "on held-out items", f"random labelled items of the training domains.{run.caveat}"),
    )
    for result, where, split in splits:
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
    if not inside["tested"] and not outside["tested"]:
        say("No labelled item was held out, so the classifier is untested.")
    elif domains := by_domain(predictions, unseen):
        say("Held-out accuracy per domain:")
        width = max(len(str(domain["name"])) for domain in domains[:_PRINTED_DOMAINS])
        for domain in domains[:_PRINTED_DOMAINS]:
            figure = "none held out" if domain["labelled"] else "no labels to test on"
            if domain["tested"]:
                figure = f"{domain['accuracy']:6.1%} of {domain['tested']:,}"
            say(f"  {domain['name']!s:{width}}  {figure}{' (unseen)' if domain['unseen'] else ''}")
        if len(domains) > _PRINTED_DOMAINS:
            say(f"  and {len(domains) - _PRINTED_DOMAINS:,} more, whose items are in predictions.csv")


def _report(
    run: Run,
    classifier: "DIVA",
    items: Items,
    predictions: pd.DataFrame,
    unseen: list[object],
    seen: np.ndarray,
) -> str:
    from unbraid.analysis.report_diva import Classification, Swap, diva_report

    inputs, swaps, originals = classifier.inputs_, {}, None
    if (
        inputs
        and not inputs.pretrained
        and (items.kind != "images" or inputs.preprocessor.shape[0] in (1, 3))
    ):
        some = items.take(at_most(_SWAPPED_IMAGES if items.kind == "images" else _SWAPPED_ROWS, seen))
        originals = inputs.preprocessor.inverse(inputs.preprocessor.transform(some)[:])
        classes, domains = (
            names[:_SWAP_TARGETS].tolist() for names in (classifier.classes_, classifier.domains_)
        )
        swaps["class"] = Swap(classes, [classifier.swap(some, y=name) for name in classes])
        if len(domains) > 1:
            swaps["domain"] = Swap(domains, [classifier.swap(some, domain=name) for name in domains])
    encoded = at_most(_ENCODED_ITEMS, seen)
    latents = classifier.encode(items.take(encoded))
    found = Classification(predictions, unseen, classifier.history_, encoded, latents, swaps, originals)
    return diva_report(found, run.about(classifier))
