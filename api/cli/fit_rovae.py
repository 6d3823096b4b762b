"""`unbraid fit rovae`."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import unbraid
from unbraid.cli import options
from unbraid.cli.prediction import own_format, score_table
from unbraid.cli.reading import Reader, is_table
from unbraid.cli.training import Run, at_most, takes_steps
from unbraid.data import InputError, Items, write_csv
from unbraid.data.texts import texts_of

if TYPE_CHECKING:
    from unbraid.analysis.report_rovae import HeldOut
    from unbraid.rovae.estimator import ROVAE

_DRAWS, _EXPORTED_VOTES, _EXPORTED_ITEMS = 200, 5_000, 50_000  # these keep posterior.nc below 100 MB
_SUGGESTIONS = 100
_LEAST_FOR_CHECK = 100  # with fewer held-out votes, the predictive check takes all votes


def fit_rovae(
    run: Run,
    reader: Reader,
    items_path: Path | None,
    votes_path: Path,
    vote_options: options.VoteOptions,
    domain_options: options.DomainOptions,
    arguments: Mapping[str, object],
) -> None:
    if votes_path.exists() and not is_table(votes_path):
        raise InputError(f"{votes_path} is no table of votes. Give ITEMS first, and then COMPARISONS.")
    given = reader.comparisons(votes_path, vote_options)
    items, domains = _items(reader, items_path, domain_options, arguments)
    if items is None and "backbone" in arguments:
        items = reader.texts(given)
    votes = given if items is None else reader.votes_on(items, given)

    tested, ranker = run.train(unbraid.ROVAE, arguments, items, votes, domains)
    if reader.terminal.is_first:
        _write_results(run, tested, ranker, items, votes.lines, len(given))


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
    run: Run, tested: "ROVAE", ranker: "ROVAE", items: Items | None, lines: np.ndarray, given: int
) -> None:
    from unbraid.analysis.report_rovae import Ranking, held_out_agreement, margins, rovae_report
    from unbraid.rovae.selection import usable

    scores, tested_scores, held_out = score_table(ranker), tested.scores(), tested.held_out_
    trust = ranker.trust()
    if ranker.held_out_.any():
        del trust["held_out"]
    added = {"held_out": held_out, "line": lines, "margin": margins(scores, trust)}
    added["held_out_margin"] = np.where(held_out, margins(tested_scores, trust), np.nan)
    trust = trust.rename(columns={name: f"{name}_given" for name in added}).assign(**added)
    used = usable(ranker.votes_, ties=ranker.spec_.ties)
    _say_counts(run, ranker, given, used, held_out)
    _say_agreement(run, held_out_agreement(tested_scores, trust))

    annotators = ranker.annotators() if ranker.votes_.annotators else None
    suggestions = ranker.suggest(min(_SUGGESTIONS, math.comb(len(scores), 2) // 2 + 1))
    write_csv(scores.sort_values("rank"), run.path / "scores.csv")
    write_csv(trust, run.path / "trust.csv")
    write_csv(suggestions, run.path / "suggestions.csv")
    if annotators is not None:
        write_csv(annotators.sort_values("reliability", kind="stable"), run.path / "annotators.csv")
    s_draws = _write_posterior(run, ranker, used)

    enough = bool(held_out.sum() >= _LEAST_FOR_CHECK)
    checked = at_most(_EXPORTED_VOTES, np.flatnonzero(held_out if enough else used))
    found = Ranking(
        scores,
        trust,
        annotators,
        suggestions,
        ranker.history_[: None if takes_steps(ranker) else 0],
        checked,
        replicated=_simulated(tested if enough else ranker, checked),
        s_draws=s_draws,
        image=_image_reader(ranker, items),
        texts=_texts(ranker, items),
        tested_scores=tested_scores,
        checked_on_held_out=enough,
        too_narrow=ranker.inference_.engine in ("svi", "advi"),
    )
    run.finish(rovae_report(found, run.about(ranker)))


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

    n = len(ranker.votes_.item_ids)
    votes, items = at_most(_EXPORTED_VOTES, np.flatnonzero(used)), at_most(_EXPORTED_ITEMS, np.arange(n))
    export = ranker.to_arviz(_DRAWS, items=items, votes=votes)
    write_netcdf(export, run.path / "posterior.nc")
    if len(votes) < used.sum() or len(items) < n:
        run.terminal.say(
            f"posterior.nc is a random sample: {len(votes):,} of {used.sum():,} votes, "
            f"and {len(items):,} of {n:,} items."
        )
    return export["posterior"]["s"].to_numpy() if "s" in export["posterior"] else None


def _simulated(ranker: "ROVAE", rows: np.ndarray) -> np.ndarray:
    """`(draws, rows)` new votes on these rows' pairs: 1 if the recorded winner wins, 0 if not, 2 a tie."""
    export = ranker.to_arviz(_DRAWS, var_names=["vote"], items=[0], votes=rows)
    votes = export["posterior_predictive"]["vote"].to_numpy().reshape(-1, len(rows))
    right_won = export["observed_data"]["vote"].to_numpy() == 0
    return np.where(right_won & (votes != 2), 1 - votes, votes)


def _texts(ranker: "ROVAE", items: Items | None) -> dict[str, str]:
    column = ranker.inputs_ and getattr(ranker.inputs_.pretrained, "column", None)
    return dict(zip(items.ids, texts_of(items, column), strict=True)) if items and column else {}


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
