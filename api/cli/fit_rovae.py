"""`unbraid fit rovae`, from what was read to the files of the run."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.ndimage import zoom

from unbraid.analysis.containers import write_netcdf
from unbraid.analysis.report_rovae import Check, Ranking, held_out_agreement, rovae_report
from unbraid.cli.outputs import RunFolder
from unbraid.cli.study import StudyInputs
from unbraid.cli.suggestion import USUAL_COUNT, possible_pairs
from unbraid.cli.terminal import Terminal
from unbraid.cli.training import Run, at_most
from unbraid.data import Choices, Items, Preprocessor, write_csv
from unbraid.data.texts import texts_of
from unbraid.models.rovae.vote_codes import TIE, outcome
from unbraid.rovae.estimator import ROVAE
from unbraid.rovae.export import LOOWarning
from unbraid.rovae.spec import rovae_defaults

_DRAWS, _EXPORTED_VOTES, _EXPORTED_ITEMS = 200, 5_000, 50_000  # these keep posterior.nc below 100 MB
_TRAVERSED = 6
_LEAST_FOR_CHECK = 100  # with fewer held-out votes, the predictive check takes all votes


def fit_rovae(terminal: Terminal, folder: RunFolder, study: StudyInputs, model: dict) -> None:
    run, items, within = Run(terminal, folder), study.items, study.within
    tested, ranker = run.train(ROVAE, model, items, study.votes, **study.keywords)
    if not terminal.is_first:
        return
    scores = ranker.scores().join(ranker.ranks(within=within))
    if within is not None:
        scores.insert(0, "group", within)
    trust = _trust_table(tested, ranker, study.votes.lines)
    used, held_out = ranker.posterior_.trained | ranker.held_out_, tested.held_out_
    pairs = min(USUAL_COUNT, possible_pairs(len(scores), within) // 2 + 1)
    enough = held_out.sum() >= _LEAST_FOR_CHECK
    by_guide = ranker.inference_.engine == "svi"
    found = Ranking(
        scores,
        trust,
        counted=ranker.posterior_.trained,
        annotators=ranker.annotators() if ranker.votes_.annotators else None,
        suggestions=ranker.suggest(pairs, within=within),
        check=_vote_again(tested, held_out) if enough else _vote_again(ranker, used),
        inference=str(ranker.inference_),
        too_narrow=by_guide,
        separation=None if by_guide else ranker.separation_,  # the guide's narrow intervals would flatter it
        effects=ranker.effects() if ranker.covariates_ else None,
        has_features=items is not None,
        choices=isinstance(study.votes, Choices),
    )

    count = int(found.counted.sum())
    terminal.understood(
        f"Of {study.given:,} votes, {study.given - used.sum():,} could not be used and {held_out.sum():,} "
        f"were held out{' of a first fit' * run.refitted}. The saved model was given {count:,}."
    )
    if by_guide:  # the other engines count every vote
        size = ranker.batch_size or int(rovae_defaults(ranker.spec_, count)["batch_size"])
        run.note_undrawn(ranker, size, count, "votes")
    _say_findings(run, found)

    write_csv(scores.sort_values(["rank"] if within is None else ["group", "rank"]), run.path / "scores.csv")
    write_csv(trust, run.path / "trust.csv")
    write_csv(found.suggestions.assign(outcome=""), run.path / "suggestions.csv")
    if found.annotators is not None:
        write_csv(found.annotators.sort_values("reliability", kind="stable"), run.path / "annotators.csv")
    if found.effects is not None:
        write_csv(found.effects, run.path / "effects.csv")
    found.s_draws = _write_posterior(run, ranker, used)
    if items is not None and ranker.inputs_ is not None:
        if ranker.inputs_.images:
            found.image, found.traversals = _pictures(ranker, items, ranker.inputs_.images)
        elif encoder := ranker.inputs_.pretrained:
            found.texts = dict(zip(items.ids, texts_of(items, getattr(encoder, "column", None)), strict=True))
    about = run.about(ranker, items, trust=ranker.spec_.trust, inference=ranker.inference_.engine)
    run.finish(rovae_report(found, about))


def _trust_table(tested: ROVAE, ranker: ROVAE, lines: np.ndarray) -> pd.DataFrame:
    """`trust()`, with each vote's line and margin, and what the tested fit made of it."""
    trust = ranker.trust()
    if ranker.held_out_.any():
        del trust["held_out"]
    sides = trust["winner"], trust["loser"]
    added = {"held_out": tested.held_out_, "line": lines, "margin": _margins(ranker, *sides)}
    added["held_out_margin"] = np.where(tested.held_out_, _margins(tested, *sides), np.nan)
    return trust.rename(columns={name: f"{name}_given" for name in added}).assign(**added)


def _margins(ranker: ROVAE, first: pd.Series | np.ndarray, second: pd.Series | np.ndarray) -> np.ndarray:
    scores = ranker.scores()["score"]
    return scores.loc[first].to_numpy() - scores.loc[second].to_numpy()


def _say_findings(run: Run, found: Ranking) -> None:
    say = run.terminal.say
    if test := held_out_agreement(found.trust):
        say(
            f"Agreement with held-out votes: {test.agreement:.1%} (a coin toss gets 50%).\n"
            f"  Split: all {test.votes:,} votes with a winner on {test.pairs:,} random pairs. "
            f"Their items were not held out.{run.caveat}"
        )
        run.note_few("The agreement with held-out votes", test.pairs, "pair(s)")
    else:
        say("No votes were held out, so the ranking is untested.")
    say(f"Inference by {found.inference}")
    if found.separation is not None:
        say(f"Separation: {found.separation:.2f}, an estimate of the r² with the true scores.")
    for name, row in () if found.effects is None else found.effects.iterrows():
        say(f"Effect of {name}: {row.effect:.3g} (90% interval {row.low:.3g} to {row.high:.3g}).")


def _write_posterior(run: Run, ranker: ROVAE, used: np.ndarray) -> np.ndarray | None:
    """Write posterior.nc, and return its draws of the trust scores if the model has those."""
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


def _vote_again(ranker: ROVAE, wanted: np.ndarray) -> Check:
    """Some of the `wanted` votes, as they were cast and as the model would cast them.

    Two random items of a choice stand for it. Its best and its worst were picked by the outcome.
    """
    rows = at_most(_EXPORTED_VOTES, np.flatnonzero(wanted))
    with warnings.catch_warnings(action="ignore", category=LOOWarning):
        export = ranker.to_arviz(_DRAWS, var_names=["vote"], items=[0], votes=rows)
    facts, seen = export["constant_data"], export["observed_data"]["vote"].to_numpy()
    votes = np.concatenate([[seen], *export["posterior_predictive"]["vote"].to_numpy()])
    if "shown" in facts:
        slots = np.argsort(np.random.default_rng(0).random(seen.shape) + (seen < 0), axis=1)[:, :2].T
        answers = np.arange(len(rows))
        left, right = facts["shown"].to_numpy()[answers, slots]
        left_place, right_place = (votes[:, answers, slot] for slot in slots)
        votes = np.where(left_place == right_place, TIE, left_place < right_place)
    else:
        left, right, votes = facts["left"].to_numpy(), facts["right"].to_numpy(), outcome(votes)
    return Check(votes[0], votes[1:], _margins(ranker, left, right), bool(ranker.held_out_[rows].all()))


def _pictures(ranker: ROVAE, items: Items, images: Preprocessor) -> tuple[Callable[[str], np.ndarray], list]:
    """A function from an id to its image, and a few images with their drawings from low scores to high."""
    rows, sizes = images.transform(items), getattr(items, "sizes", None)

    def read(item: str) -> np.ndarray:
        """The image as the model saw it, stretched back to the proportions of its file."""
        position = items.ids.index(item)
        image = rows[position][: 3 if rows.shape[1] == 3 else 1]  # unless colours, the first stands for all
        if sizes is not None:
            size = np.ceil(sizes[position] * max(image.shape[1:]) / sizes[position].max())
            image = zoom(image, (1, *size / image.shape[1:]), order=1)
        return np.moveaxis(image, 0, -1)

    if ranker.second_level_ is None or images.shape[0] not in (1, 3):
        return read, []
    some = at_most(_TRAVERSED, np.arange(len(items)))
    drawings = ranker.traverse(items.take(some), 7)
    return read, [[own, *drawn] for own, drawn in zip(rows[some], drawings, strict=True)]
