"""`unbraid fit rovae`."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import unbraid
from unbraid.cli import options
from unbraid.cli.prediction import own_format
from unbraid.cli.reading import Reader, is_table
from unbraid.cli.training import Run, at_most
from unbraid.data import InputError, Items, write_csv
from unbraid.data.texts import texts_of

if TYPE_CHECKING:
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
    votes = given if items is None else reader.votes_on(items, given)

    tested, ranker = run.train(unbraid.ROVAE, arguments, items, votes, domains)
    if reader.terminal.is_first:
        trust = ranker.trust().assign(held_out=tested.held_out_, line=votes.lines)
        _write_results(run, tested, ranker, items, trust, len(given))


def _items(
    reader: Reader, path: Path | None, domains: options.DomainOptions, arguments: Mapping[str, object]
) -> tuple[Items | None, np.ndarray | None]:
    if path is None:
        needless = options.arguments(reader.item_options, reader.items_table, domains)
        needless |= {name: True for name in ("backbone", "augment") if name in arguments}
        needless |= {"skip_unknown": True} if reader.skip_unknown else {}
        if needless:
            flag = reader.terminal.flags[next(iter(needless))]
            raise InputError(f"{flag} needs ITEMS. Give them before COMPARISONS, or leave it out.")
        reader.terminal.understood("No ITEMS: the scores come from the votes alone.")
        return None, None
    if domains.domains is not None:
        return reader.items_with_domains(path, domains.domains, domains.domain)
    if domains.domain is not None:
        raise InputError("--domain names a column of the table --domains. Give that too; it may be ITEMS.")
    return reader.items(path), None


def _write_results(
    run: Run, tested: "ROVAE", ranker: "ROVAE", items: Items | None, trust: pd.DataFrame, given: int
) -> None:
    from unbraid.analysis.containers import write_netcdf
    from unbraid.analysis.report_rovae import Ranking, held_out_agreement, margins, rovae_report
    from unbraid.rovae.ballots import usable

    scores, tested_scores, held_out = ranker.scores(), tested.scores(), tested.held_out_
    used = usable(ranker.votes_, ties=ranker.trust_model == "mixture")
    run.terminal.understood(
        f"Of {given:,} votes, the saved model was given {(used & ~ranker.held_out_).sum():,}, "
        f"{held_out.sum():,} were held out{' of a first fit' * run.refitted}, "
        f"and {given - used.sum():,} left out."
    )
    if test := held_out_agreement(tested_scores, trust):
        run.terminal.say(
            f"Agreement with held-out votes: {test.agreement:.1%} (a coin toss gets 50%).\n"
            f"  Split: all {test.votes:,} votes with a winner on {test.pairs:,} random pairs. "
            f"Their items were not held out.{run.caveat}"
        )
        run.note_few("The agreement with held-out votes", test.pairs, "pair(s)")
    else:
        run.terminal.say("No votes were held out, so the ranking is untested.")

    annotators = ranker.annotators() if ranker.votes_.annotators else None
    suggestions = ranker.suggest(min(_SUGGESTIONS, math.comb(len(scores), 2) // 2 + 1))
    write_csv(scores.sort_values("score", ascending=False, kind="stable"), run.path / "scores.csv")
    tests = np.where(held_out, margins(tested_scores, trust), np.nan)
    write_csv(trust.assign(margin=margins(scores, trust), held_out_margin=tests), run.path / "trust.csv")
    write_csv(suggestions, run.path / "suggestions.csv")
    if annotators is not None:
        write_csv(annotators.sort_values("reliability", kind="stable"), run.path / "annotators.csv")

    exported_votes = at_most(_EXPORTED_VOTES, np.flatnonzero(used))
    exported_items = at_most(_EXPORTED_ITEMS, np.arange(len(scores)))
    export = ranker.to_arviz(_DRAWS, items=exported_items, votes=exported_votes)
    write_netcdf(export, run.path / "posterior.nc")
    if len(exported_votes) < used.sum() or len(exported_items) < len(scores):
        run.terminal.say(
            f"posterior.nc is a random sample: {len(exported_votes):,} of {used.sum():,} votes, "
            f"and {len(exported_items):,} of {len(scores):,} items."
        )

    enough = held_out.sum() >= _LEAST_FOR_CHECK
    checked = at_most(_EXPORTED_VOTES, np.flatnonzero(held_out if enough else used))
    simulated = (tested if enough else ranker).to_arviz(_DRAWS, var_names=["vote"], items=[0], votes=checked)
    found = Ranking(
        scores,
        trust,
        annotators,
        suggestions,
        ranker.history_,
        checked,
        replicated=simulated["posterior_predictive"]["vote"].to_numpy()[0],
        s_draws=export["posterior"]["s"].to_numpy() if "s" in export["posterior"] else None,
        image=_image_reader(ranker, items),
        texts=_texts(ranker, items),
        tested_scores=tested_scores,
        checked_on_held_out=bool(enough),
    )
    run.finish(rovae_report(found, run.about(ranker)))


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
