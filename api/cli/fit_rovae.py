"""`unbraid fit rovae`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from unbraid.cli import options
from unbraid.cli.reading import Reader, is_table
from unbraid.cli.training import Run, at_most, image_reader
from unbraid.data import InputError, Items, write_csv

if TYPE_CHECKING:
    from unbraid.rovae.estimator import ROVAE

_DRAWS, _EXPORTED_VOTES, _EXPORTED_ITEMS = 200, 5_000, 50_000  # these keep posterior.nc below 100 MB
_SUGGESTIONS = 100
_LEAST_FOR_CHECK = 100  # with fewer held-out votes, the predictive check takes all votes


def fit_rovae(
    reader: Reader,
    items_path: Path | None,
    votes_path: Path,
    vote_options: options.VoteOptions,
    domain_options: options.DomainOptions,
    run_options: options.RunOptions,
    arguments: dict[str, Any],
) -> None:
    paths = [path for path in (items_path, votes_path, domain_options.domains) if path]
    run = Run(reader.terminal, run_options, paths)
    if votes_path.exists() and not is_table(votes_path):
        raise InputError(f"{votes_path} is no table of votes. Give ITEMS first, and then COMPARISONS.")
    given = reader.comparisons(votes_path, vote_options)
    items, domains = _items(reader, items_path, domain_options, arguments)
    votes = given if items is None else reader.votes_on(items, given)

    ranker = run.train("ROVAE", arguments, items, votes, domains)
    if reader.terminal.is_first:
        trust = ranker.trust().assign(held_out=ranker.held_out_, line=votes.lines)
        _write_results(run, ranker, items, trust, len(given))


def _items(
    reader: Reader, path: Path | None, domains: options.DomainOptions, arguments: dict[str, Any]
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


def _write_results(run: Run, ranker: "ROVAE", items: Items | None, trust: pd.DataFrame, given: int) -> None:
    from unbraid.analysis.containers import write_netcdf
    from unbraid.analysis.report_rovae import Ranking, held_out_agreement, margins, rovae_report
    from unbraid.rovae.training import usable

    scores, held_out = ranker.scores(), ranker.held_out_
    used = usable(ranker.votes_, ties=ranker.trust_model == "mixture")
    run.terminal.understood(
        f"Of {given:,} votes, {(used & ~held_out).sum():,} were trained on, {held_out.sum():,} held out "
        f"and {given - used.sum():,} left out."
    )
    if tested := held_out_agreement(scores, trust):
        run.terminal.say(
            f"Agreement with held-out votes: {tested.agreement:.1%} (a coin toss gets 50%).\n"
            f"  Split: all {tested.votes:,} votes with a winner on {tested.pairs:,} random pairs. "
            f"Their items were not held out.{run.caveat(ranker)}"
        )
    else:
        run.terminal.say("No votes were held out, so the ranking is untested.")

    annotators = ranker.annotators() if ranker.votes_.annotators else None
    suggestions = ranker.suggest(min(_SUGGESTIONS, math.comb(len(scores), 2) // 2 + 1))
    write_csv(scores.sort_values("score", ascending=False, kind="stable"), run.path / "scores.csv")
    write_csv(trust.assign(margin=margins(scores, trust)), run.path / "trust.csv")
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
    simulated = ranker.to_arviz(_DRAWS, var_names=["vote"], items=[0], votes=checked)
    found = Ranking(
        scores,
        trust,
        annotators,
        suggestions,
        ranker.history_,
        checked,
        replicated=simulated["posterior_predictive"]["vote"].to_numpy()[0],
        s_draws=export["posterior"]["s"].to_numpy() if "s" in export["posterior"] else None,
        image=image_reader(ranker, items),
    )
    run.finish(rovae_report(found, run.about(ranker)))
