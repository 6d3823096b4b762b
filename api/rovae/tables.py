"""What a posterior says about votes, annotators and ranks, as tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from unbraid.data.errors import InputError
from unbraid.inference.ranking.ep.reliabilities import fit_reliabilities
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.trust.probing import has_spike
from unbraid.inference.ranking.trust.summaries import INTERVAL
from unbraid.models.rovae.trust_component import Latents, Trust
from unbraid.rovae.spec import ROVAESpec, plain_mixture
from unbraid.rovae.study import Study


def trust_table(posterior: Posterior, study: Study) -> pd.DataFrame:
    """See `ROVAE.trust`."""
    votes = study.votes
    judged = np.flatnonzero(study.usable(ties=posterior.ties and has_spike(posterior.trust)))
    winner, loser = np.array(votes.ids, dtype=object)[votes.pairs.T]
    table = pd.DataFrame({"winner": winner, "loser": loser, "tie": votes.tie})
    if votes.annotators is not None:
        table.insert(0, "annotator", np.array(votes.annotators, dtype=object)[votes.annotator])
    table = table.join(posterior.trust_columns(judged))
    table["p_wrong"] = table["p_wrong"].mask(votes.tie)
    if study.held_out.any():
        table["held_out"] = study.held_out
    if votes.right_won is not None:
        table["side"] = pd.Series(np.where(votes.right_won, "right", "left")).mask(votes.tie)
    if votes.extra is not None:
        extra = votes.extra.reset_index(drop=True)
        table = table.join(extra.rename(columns={name: f"{name}_given" for name in table}))
    return table


def annotator_table(posterior: Posterior, study: Study, spec: ROVAESpec) -> pd.DataFrame:
    """See `ROVAE.annotators`."""
    votes = study.votes
    names = votes.annotators or ["all"]
    who = np.zeros(len(votes), int) if votes.annotator is None else votes.annotator
    trust, shared = _annotator_latents(posterior, study, spec)
    columns = {"votes": np.bincount(who, minlength=len(names))}
    if shared:
        draws = shared["reliability"].cpu().numpy().astype(float).reshape(-1, len(names))
        low, high = np.quantile(draws, INTERVAL, axis=0)
        columns |= {"reliability": draws.mean(0), "low": low, "high": high}
        with posterior.reading():  # another thread may be running the story at other parameters
            variables = trust.annotator_variables(shared)
        for name, values in variables.items():
            columns[name] = values.mean(0).detach().cpu().numpy().astype(float)
    else:  # the scores are taken as true, so a faithful vote is a right one
        rows = np.flatnonzero(study.usable(ties=False))
        wrong = posterior.trust_columns(rows)["p_wrong"].to_numpy()
        ties = np.bincount(who, votes.tie, len(names))
        a = spec.reliability_prior[0] + np.bincount(who[rows], 1 - wrong, len(names)) + ties / 2
        b = spec.reliability_prior[1] + np.bincount(who[rows], wrong, len(names)) + ties / 2
        low, high = stats.beta.ppf(np.array(INTERVAL)[:, None], a, b)
        columns |= {"reliability": a / (a + b), "low": low, "high": high}
    return pd.DataFrame(columns, pd.Index(names, name="annotator"))


def _annotator_latents(posterior: Posterior, study: Study, spec: ROVAESpec) -> tuple[Trust, Latents]:
    """Draws of each annotator's reliability and habits, if any can be had, and whose latents they are.

    A story without reliabilities gets those of the mixture, fitted to its scores.
    """
    votes = study.votes
    n_annotators = len(votes.annotators or ["all"])
    if "reliability" in posterior.draws and posterior.flat("reliability")[0].size == n_annotators:
        names = {"reliability"}
        if posterior.can_answer:
            names |= posterior.shared_sites.keys() & posterior.draws.keys()
        return posterior.trust, {name: posterior.tensor(posterior.flat(name)) for name in names}
    if posterior.engine == "svi" or study.choices is not None or not len(votes):
        return posterior.trust, {}
    rows = np.flatnonzero(study.usable(ties=True) & ~study.held_out)
    mixture = plain_mixture(spec, len(rows), bool(votes.tie[rows].any()), study.has_sides)
    told = replace(study, per_vote={}, per_item={}).pairs(neutral=mixture.sided)
    return mixture, fit_reliabilities(posterior, mixture, told.take(rows), rows)


def effect_table(posterior: Posterior, names: list[str]) -> pd.DataFrame:
    """See `ROVAE.effects`."""
    effects = posterior.effects() if names else None
    if effects is None:
        raise InputError("This model has no covariates. Name them in fit, as in covariates=['home'].")
    return effects.table(names).rename(columns={"score": "effect"}).rename_axis("covariate")


def ranks_within(
    scores: Scores, ids: list[str], groups: np.ndarray, random: np.random.Generator
) -> pd.DataFrame:
    """`Scores.ranks`, with each item ranked among those of its own group."""
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    names = np.array(ids, dtype=object)
    table = pd.concat([scores.take(rows).compact().ranks(names[rows].tolist(), random) for rows in members])
    return table.iloc[np.argsort(np.concatenate(members))]
