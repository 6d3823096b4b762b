"""`unbraid fit rovae`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import unbraid
from unbraid.cli import options
from unbraid.cli.item_table import ItemTable
from unbraid.cli.prediction import own_format, score_table
from unbraid.cli.reading import Reader, is_table, same_file
from unbraid.cli.suggestion import USUAL_COUNT, possible_pairs
from unbraid.cli.training import Run, at_most, takes_steps
from unbraid.data import Choices, Comparisons, InputError, Items, write_csv
from unbraid.data.texts import texts_of
from unbraid.data.votes.covariates import read_covariates

if TYPE_CHECKING:
    from unbraid.analysis.containers import Container
    from unbraid.analysis.report_rovae import HeldOut
    from unbraid.rovae.estimator import ROVAE

_DRAWS, _EXPORTED_VOTES, _EXPORTED_ITEMS = 200, 5_000, 50_000  # these keep posterior.nc below 100 MB
_TRAVERSED = 6
_LEAST_FOR_CHECK = 100  # with fewer held-out votes, the predictive check takes all votes


def fit_rovae(
    run: Run,
    reader: Reader,
    items_path: Path | None,
    votes_path: Path,
    vote_options: options.VoteOptions,
    study: options.StudyOptions,
    domain_options: options.DomainOptions,
    arguments: Mapping[str, object],
) -> None:
    if votes_path.exists() and not is_table(votes_path):
        raise InputError(f"{votes_path} is no table of votes. Give ITEMS first, and then COMPARISONS.")
    given = reader.comparisons(votes_path, vote_options)
    covariates = options.arguments(study).get("covariates")
    if covariates:
        names = read_covariates(given, covariates)[0]  # here an error can name the line
        reader.terminal.understood(
            f"From its other columns come the covariates {', '.join(map(repr, names))}."
        )
    items, domains, table = _items_and_table(reader, items_path, study, domain_options, arguments)
    if items is None and "backbone" in arguments:
        items = reader.texts(given)
    listed = table.ids if table and items is None else None
    ids = listed if items is None else items.ids
    votes = given if ids is None else reader.votes_on(ids, given)
    groups = table.groups(study.groups, ids) if table and ids else None
    within = table.groups(study.within, ids) if table and ids else None

    tested, ranker = run.train(
        unbraid.ROVAE, arguments, items, votes, domains, covariates=covariates, items=listed, groups=groups
    )
    if reader.terminal.is_first:
        _write_results(run, tested, ranker, items, votes, len(given), within)


def _items_and_table(
    reader: Reader,
    path: Path | None,
    study: options.StudyOptions,
    domains: options.DomainOptions,
    arguments: Mapping[str, object],
) -> tuple[Items | None, np.ndarray | None, ItemTable | None]:
    """The items, their domains, and the table that has their groups or lists them."""
    columns = [column for column in (study.groups, study.within) if column]
    if study.groups and path is None and "backbone" not in arguments:
        raise InputError("--groups needs ITEMS. Give them before COMPARISONS, or leave it out.")
    if study.items and path and not columns:
        raise InputError(
            "ITEMS are all the items, so --items serves only --groups and --within. Leave it out."
        )
    if study.items and not (path and same_file(path, study.items)):
        table = reader.item_table(study.items)
        if path is None or not is_table(path):  # the flags for a table of items have described that one
            unnamed = replace(reader.item_options, id=None)
            reader = replace(reader, item_options=unnamed, items_table=options.ItemsTable())
        if path is None:  # it is about that table too
            reader = replace(reader, skip_unknown=False)
        return *_items(reader, path, domains, arguments), table
    if not columns:
        return *_items(reader, path, domains, arguments), None
    if path is None or not is_table(path):
        flag = "--groups" if study.groups else "--within"
        raise InputError(f"{flag} names a column of a table with a row for each item. Give it as --items.")
    given = reader.item_options
    assert isinstance(given, options.ItemOptions)
    if not given.features:  # a group is no feature
        given = replace(given, exclude=[*(given.exclude or ()), *(f'"{column}"' for column in columns)])
    items, found = _items(replace(reader, item_options=given), path, domains, arguments)
    by_id = {"id": getattr(items, "id_column", None) or False, "skip_bad": bool(reader.dialect.skip_bad)}
    return items, found, ItemTable.read(path, **reader.own_format() | by_id)


def _items(
    reader: Reader, path: Path | None, domains: options.DomainOptions, arguments: Mapping[str, object]
) -> tuple[Items | None, np.ndarray | None]:
    if path is None:
        needless = options.arguments(reader.item_options, reader.items_table, domains)
        needless |= {"augment": True} if "augment" in arguments else {}
        needless |= {"skip_unknown": True} if reader.skip_unknown else {}
        if needless:
            flag = reader.terminal.flags[next(iter(needless))]
            raise InputError(f"{flag} needs ITEMS. Give them before COMPARISONS, or leave it out.")
        if "backbone" not in arguments:
            reader.terminal.understood("No ITEMS: the scores come from the votes alone.")
        return None, None
    if domains.domains is not None:
        return reader.items_with_domains(path, domains.domains, domains.domain)
    if domains.domain is not None:
        raise InputError("--domain names a column of the table --domains. Give that too; it may be ITEMS.")
    return reader.items(path), None


def _write_results(
    run: Run,
    tested: "ROVAE",
    ranker: "ROVAE",
    items: Items | None,
    votes: Comparisons | Choices,
    given: int,
    within: pd.Series | None,
) -> None:
    from unbraid.analysis.report_rovae import Ranking, held_out_agreement, margins, rovae_report

    scores = score_table(ranker, within=within)
    if within is not None:
        scores.insert(0, "group", within)
    tested_scores = tested.scores()
    held_out = tested.held_out_
    choices = isinstance(votes, Choices)
    trust = ranker.trust()
    if ranker.held_out_.any():
        del trust["held_out"]
    added = {"held_out": held_out, "line": votes.lines, "margin": margins(scores, trust)}
    added["held_out_margin"] = np.where(held_out, margins(tested_scores, trust), np.nan)
    trust = trust.rename(columns={name: f"{name}_given" for name in added}).assign(**added)
    used = ranker.posterior_.trained | ranker.held_out_
    _say_counts(run, ranker, given, used, held_out)
    _say_agreement(run, held_out_agreement(tested_scores, trust))

    annotators = ranker.annotators() if ranker.votes_.annotators else None
    suggestions = ranker.suggest(min(USUAL_COUNT, possible_pairs(ranker, within) // 2 + 1), within=within)
    effects = ranker.effects() if ranker.covariates_ else None
    _say_findings(run, ranker, effects)
    write_csv(scores.sort_values(["rank"] if within is None else ["group", "rank"]), run.path / "scores.csv")
    write_csv(trust, run.path / "trust.csv")
    write_csv(suggestions.assign(outcome=""), run.path / "suggestions.csv")
    if annotators is not None:
        write_csv(annotators.sort_values("reliability", kind="stable"), run.path / "annotators.csv")
    if effects is not None:
        write_csv(effects, run.path / "effects.csv")
    s_draws = _write_posterior(run, ranker, used)

    enough = bool(held_out.sum() >= _LEAST_FOR_CHECK)
    checked = at_most(_EXPORTED_VOTES, np.flatnonzero(held_out if enough else used))
    simulate = _simulated_choices if choices else _simulated
    checked_votes, replicated = simulate(tested if enough else ranker, checked)
    found = Ranking(
        scores,
        trust,
        used & ~ranker.held_out_,
        annotators,
        suggestions,
        ranker.history_[: None if takes_steps(ranker) else 0],
        checked,
        replicated=replicated,
        checked_votes=checked_votes,
        s_draws=s_draws,
        image=_image_reader(ranker, items),
        traversals=_traversals(ranker, items),
        texts=_texts(ranker, items),
        tested_scores=tested_scores,
        checked_on_held_out=enough,
        too_narrow=ranker.inference_.engine == "svi",
        inference=str(ranker.inference_),
        effects=effects,
        separation=_separation(ranker),
        has_features=items is not None,
        choices=choices,
    )
    run.finish(rovae_report(found, run.about(ranker, items)))


def _say_counts(run: Run, ranker: "ROVAE", given: int, used: np.ndarray, held_out: np.ndarray) -> None:
    from unbraid.rovae.spec import rovae_defaults

    count = int((used & ~ranker.held_out_).sum())
    run.terminal.understood(
        f"Of {given:,} votes, {given - used.sum():,} could not be used and {held_out.sum():,} were held out"
        f"{' of a first fit' * run.refitted}. The saved model was given {count:,}."
    )
    if ranker.inference_.engine == "svi":  # the others count every vote
        size = ranker.batch_size or int(rovae_defaults(ranker.spec_, count)["batch_size"])
        run.note_undrawn(ranker, size, count, "votes")


def _separation(ranker: "ROVAE") -> float | None:
    """It rests on the intervals, so the guide's narrow ones would flatter it."""
    return None if ranker.inference_.engine == "svi" else ranker.separation_


def _say_findings(run: Run, ranker: "ROVAE", effects: pd.DataFrame | None) -> None:
    run.terminal.say(f"Inference by {ranker.inference_}")
    if (separation := _separation(ranker)) is not None:
        run.terminal.say(f"Separation: {separation:.2f}, an estimate of the r² with the true scores.")
    for name, row in () if effects is None else effects.iterrows():
        run.terminal.say(
            f"Effect of {name}: {row.effect:.3g} (90% interval {row.low:.3g} to {row.high:.3g})."
        )


def _say_agreement(run: Run, test: "HeldOut | None") -> None:
    if test is None:
        run.terminal.say("No votes were held out, so the ranking is untested.")
        return
    run.terminal.say(
        f"Agreement with held-out votes: {test.agreement:.1%} (a coin toss gets 50%).\n"
        f"  Split: all {test.votes:,} votes with a winner on {test.pairs:,} random pairs. "
        f"Their items were not held out.{run.caveat}"
    )
    run.note_few("The agreement with held-out votes", test.pairs, "pair(s)")


def _write_posterior(run: Run, ranker: "ROVAE", used: np.ndarray) -> np.ndarray | None:
    """Write posterior.nc, and return its draws of the trust scores if the model has those."""
    from unbraid.analysis.containers import write_netcdf
    from unbraid.rovae.export import LOOWarning

    n = len(ranker.votes_.ids)
    votes, items = at_most(_EXPORTED_VOTES, np.flatnonzero(used)), at_most(_EXPORTED_ITEMS, np.arange(n))
    with warnings.catch_warnings(record=True, action="always", category=LOOWarning) as caught:
        export = ranker.to_arviz(_DRAWS, items=items, votes=votes)
    for warning in caught:  # it is about that file, and not about the results in the report
        run.terminal.note(f"posterior.nc: {warning.message}", keep=False)
    write_netcdf(export, run.path / "posterior.nc")
    if len(votes) < used.sum() or len(items) < n:
        run.terminal.say(
            f"posterior.nc is a random sample: {len(votes):,} of {used.sum():,} votes, "
            f"and {len(items):,} of {n:,} items."
        )
    return export["posterior"]["s"].to_numpy() if "s" in export["posterior"] else None


def _voted_again(ranker: "ROVAE", rows: np.ndarray) -> "Container":
    from unbraid.rovae.export import LOOWarning

    with warnings.catch_warnings(action="ignore", category=LOOWarning):
        return ranker.to_arviz(_DRAWS, var_names=["vote"], items=[0], votes=rows)


def _simulated(ranker: "ROVAE", rows: np.ndarray) -> tuple[None, np.ndarray]:
    """`(draws, rows)` new votes on these rows' pairs: 1 if the recorded winner wins, 0 if not, 2 a tie."""
    from unbraid.models.rovae.vote_codes import SECOND_WON, opposite, outcome

    export = _voted_again(ranker, rows)
    votes = outcome(export["posterior_predictive"]["vote"].to_numpy().reshape(-1, len(rows)))
    right_won = outcome(export["observed_data"]["vote"].to_numpy()) == SECOND_WON
    return None, np.where(right_won, opposite(votes), votes)


def _simulated_choices(ranker: "ROVAE", rows: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Two random items of each answer as a vote, and `(draws, rows)` new votes on them as `_simulated` gives.

    The best and the worst would not do, because they were picked by the outcome.
    """
    export = _voted_again(ranker, rows)
    seen = export["observed_data"]["vote"].to_numpy()
    slots = np.argsort(np.random.default_rng(0).random(seen.shape) + (seen < 0), axis=1)[:, :2]
    answer = np.arange(len(rows))[:, None]
    slots = slots[answer, np.argsort(seen[answer, slots], axis=1, kind="stable")]  # the winner first
    winner, loser = export["constant_data"]["shown"].to_numpy()[answer, slots].T
    votes = pd.DataFrame({"winner": winner, "loser": loser, "tie": np.ptp(seen[answer, slots], axis=1) == 0})
    places = export["posterior_predictive"]["vote"].to_numpy().reshape(-1, *seen.shape)[:, answer, slots]
    return votes, np.where(places[..., 0] == places[..., 1], 2, places[..., 0] < places[..., 1])


def _texts(ranker: "ROVAE", items: Items | None) -> dict[str, str]:
    encoder = ranker.inputs_ and ranker.inputs_.pretrained
    if items is None or not hasattr(encoder, "column"):
        return {}
    return dict(zip(items.ids, texts_of(items, getattr(encoder, "column", None)), strict=True))


def _traversals(ranker: "ROVAE", items: Items | None) -> list[list[np.ndarray]]:
    images = ranker.inputs_ and ranker.inputs_.images
    if items is None or not images or ranker.second_level_ is None or images.shape[0] not in (1, 3):
        return []
    some = items.take(at_most(_TRAVERSED, np.arange(len(items))))
    originals = np.asarray(images.inverse(images.transform(some)[:]))
    return [[own, *drawn] for own, drawn in zip(originals, ranker.traverse(some, 7), strict=True)]


def _image_reader(ranker: "ROVAE", items: Items | None) -> Callable[[str], np.ndarray] | None:
    """From an id to the item's image as the model saw it, stretched back to the proportions of its file."""
    from scipy.ndimage import zoom

    if items is None or items.kind != "images" or ranker.inputs_ is None:
        return None
    rows, sizes = own_format(ranker.inputs_).transform(items), getattr(items, "sizes", None)

    def read(item: str) -> np.ndarray:
        position = items.ids.index(item)
        image = rows[position][: 3 if rows.shape[1] == 3 else 1]  # unless colours, the first stands for all
        if sizes is not None:
            size = np.ceil(sizes[position] * max(image.shape[1:]) / sizes[position].max())
            image = zoom(image, (1, *size / image.shape[1:]), order=1)
        return np.moveaxis(image, 0, -1)

    return read
