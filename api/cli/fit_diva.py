"""`unbraid fit diva`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import unbraid
from unbraid.cli import options
from unbraid.cli.prediction import class_table
from unbraid.cli.reading import Reader
from unbraid.cli.training import Run, at_most
from unbraid.data import InputError, Items, as_items, write_csv
from unbraid.data.item_base import listed

if TYPE_CHECKING:
    from unbraid.analysis.report_diva import Drawn, Swap
    from unbraid.diva.estimator import DIVA

_ENCODED_ITEMS, _SWAPPED_IMAGES, _SWAPPED_ROWS, _SWAP_TARGETS, _PRINTED_DOMAINS = 2_000, 6, 500, 6, 30
_JUDGED_IMAGES = 40


def fit_diva(
    run: Run,
    reader: Reader,
    items_path: Path,
    labels_path: Path,
    columns: options.LabelOptions,
    hold_out: Sequence[str],
    leave_out: bool,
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
    if leave_out and (domains is None or len(set(domains[seen & pd.notna(y)]) - {None}) < 2):
        raise InputError("--leave-domains-out needs labelled items in at least two training domains.")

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
    confidence = predictions["confidence"].copy()
    if run.refitted:  # the delivered model has seen the labels of these rows
        again = class_table(tested, items.take(held_out & seen))
        tests[held_out & seen] = again["predicted"].to_numpy()
        confidence[held_out & seen] = again["confidence"].to_numpy()
    write_csv(predictions.assign(held_out_predicted=tests), run.path / "predictions.csv")
    _say_counts(run, classifier, y, held_out if not run.refitted else ~seen)
    predictions = predictions.assign(predicted=tests, confidence=confidence)
    _say_accuracy(run, predictions, unseen)
    left_out = None
    if leave_out and domains is not None:
        left_out = _leave_out(run, classifier, items.take(seen), y[seen], domains[seen])
    elif not unseen and domains is not None:
        run.terminal.say("No figure here is for an unseen domain. To get one, add --leave-domains-out.")
    run.finish(_report(run, classifier, items, predictions, unseen, np.flatnonzero(seen), left_out))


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
    if None in set(domains):
        raise InputError(
            "--hold-out-domain needs every item's domain, or training might see the held-out one. "
            "Fill them in, or use --leave-domains-out."
        )
    return [spelled[name] for name in dict.fromkeys(names)]


def _say_counts(run: Run, classifier: "DIVA", y: np.ndarray, kept_out: np.ndarray) -> None:
    from unbraid.diva.settings import BATCH_SIZE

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
        (
            inside,
            "on held-out items",
            f"random labelled items of the training domains, so seen domains only.{run.caveat}",
        ),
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


def _leave_out(
    run: Run, classifier: "DIVA", items: Items, y: np.ndarray, domains: np.ndarray
) -> pd.DataFrame:
    from unbraid.analysis.report_diva import left_out_summary

    say = run.terminal.say
    say("Leaving each domain out in turn, for DIVA and its baselines.")
    table = unbraid.leave_domains_out(classifier, items, y, domains)
    flat = table.set_axis(["_".join(filter(None, column)).lower() for column in table.columns], axis=1)
    write_csv(flat, run.path / "domains.csv")
    found = left_out_summary(table)
    say(
        f"Accuracy in an unseen domain: {found['DIVA']:.1%}, and {found['plain']:.1%} for a plain classifier."
        f"\n  Adapted to each domain: {found['adapted']:.1%}. Logistic regression: {found['logistic']:.1%}."
        f"\n  Split: the mean of {found['count']:,} domains, each left out in turn. domains.csv has each one."
    )
    return table


def _report(
    run: Run,
    classifier: "DIVA",
    items: Items,
    predictions: pd.DataFrame,
    unseen: list[object],
    seen: np.ndarray,
    left_out: pd.DataFrame | None,
) -> str:
    from unbraid.analysis.report_diva import Classification, diva_report

    originals, swaps = _swaps(classifier, items, seen)
    encoded = at_most(_ENCODED_ITEMS, np.arange(len(items)))
    latents = classifier.encode(items.take(encoded))
    latents.pop("detail", None)
    found = Classification(
        predictions, unseen, classifier.history_, encoded, latents, swaps, originals, left_out
    )
    about = run.about(classifier, items)
    if side := getattr(classifier.inputs_ and classifier.inputs_.pretrained, "size", None):
        # The items were described at the size for pixels, before the backbone read them at its own.
        seen_as = f"{len(items):,} images from {items.name}, which the backbone sees at {side}x{side}."
        sizes = re.compile(re.escape(items.describe().splitlines()[0]) + r"(\n  Scaled from .*)?")
        about = replace(about, inputs=[sizes.sub(lambda _: seen_as, text) for text in about.inputs])
    return diva_report(found, about)


def _swaps(classifier: "DIVA", items: Items, seen: np.ndarray) -> tuple["Drawn | None", dict[str, "Swap"]]:
    """Some items as they are, and redrawn as each of a few classes and domains."""
    from unbraid.analysis.report_diva import Swap

    inputs, images = classifier.inputs_, items.kind == "images"
    if not inputs or (inputs.pretrained and classifier.second_level_ is None):
        return None, {}
    some = items.take(at_most(_SWAPPED_IMAGES if images else _SWAPPED_ROWS, seen))
    reader = inputs.images or inputs.preprocessor
    if images and reader.shape[0] not in (1, 3):
        return None, {}
    if images and not _readable(classifier, items.take(at_most(_JUDGED_IMAGES, seen))):
        return None, {}
    swaps = {}
    for target, keyword, known in (
        ("class", "y", classifier.classes_),
        ("domain", "domain", classifier.domains_),
    ):
        if len(names := known[:_SWAP_TARGETS].tolist()) > 1:
            redrawn = [classifier.swap(some, **{keyword: name}) for name in names]
            swaps[target] = Swap(names, redrawn)
    return reader.inverse(reader.transform(some)[:]), swaps


def _readable(classifier: "DIVA", images: Items) -> bool:
    """Whether the classifier reads its own drawings of each class at least halfway from chance to always."""
    asked = np.resize(classifier.classes_, len(images))
    redrawn = as_items(classifier.swap(images, y=asked))
    redrawn.beside = images.beside
    read = classifier.classes_[classifier.predict_proba(redrawn).argmax(1)]
    return bool(np.mean(read == asked) >= (1 + 1 / len(classifier.classes_)) / 2)
