"""What a posterior says about votes and annotators, as tables."""

import numpy as np
import pandas as pd
import torch
from scipy import stats

from unbraid.models import MixtureTrust
from unbraid.models.trust_base import INTERVAL, Latents, Trust
from unbraid.rovae.ballots import arguments_of, has_sides, usable
from unbraid.rovae.posterior import Posterior, ScorePosterior, chunks
from unbraid.rovae.regression import judges_of, unconstrained_normal
from unbraid.rovae.spec import SHARPNESS, SHARPNESS_WITH_FEATURES


def own_columns(posterior: Posterior, rows: np.ndarray) -> pd.DataFrame:
    """The trust component's columns for these votes. It has none if a vote has no latents of its own."""
    tables = []
    with posterior.reading():
        for part in chunks(rows) if posterior.can_answer and posterior.latent_sites()[1] else ():
            own, annotator = posterior.own_latents(part), posterior.tensors(part)[2]
            columns = posterior.trust.columns(own, annotator, posterior.shared)
            tables.append(pd.DataFrame({k: v.cpu().numpy().astype(float) for k, v in columns.items()}, part))
    return pd.concat(tables) if tables else pd.DataFrame(index=rows)


def trust_table(posterior: Posterior) -> pd.DataFrame:
    votes = posterior.votes
    decided = np.flatnonzero(usable(votes, ties=False))
    winner, loser = np.array(votes.item_ids, dtype=object)[votes.pairs.T]
    table = pd.DataFrame({"winner": winner, "loser": loser, "tie": votes.tie})
    table["p_wrong"] = pd.Series(posterior.p_wrong(decided), decided)
    if votes.annotators is not None:
        table.insert(0, "annotator", np.array(votes.annotators, dtype=object)[votes.annotator])
    table = table.join(own_columns(posterior, decided))
    if posterior.held_out.any():
        table["held_out"] = posterior.held_out
    if votes.right_won is not None:
        table["side"] = pd.Series(np.where(votes.right_won, "right", "left")).mask(votes.tie)
    if votes.extra is not None:
        extra = votes.extra.reset_index(drop=True)
        table = table.join(extra.rename(columns={name: f"{name}_given" for name in table}))
    return table


def annotator_table(posterior: Posterior) -> pd.DataFrame:
    votes = posterior.votes
    names = votes.annotators or ["all"]
    who = np.zeros(len(votes), int) if votes.annotator is None else votes.annotator
    trust, shared = posterior.trust, posterior.shared_sample
    if "reliability" not in shared and isinstance(posterior, ScorePosterior):
        trust, shared = _mixture_on_scores(posterior)
    if "reliability" in shared:
        draws = shared["reliability"].cpu().numpy().astype(float)
        mean, (low, high) = draws.mean(0), np.quantile(draws, INTERVAL, axis=0)
    else:  # the guide's u is the true score, so a faithful vote is a right one
        rows = np.flatnonzero(usable(votes, ties=False))
        wrong, ties = posterior.p_wrong(rows), np.bincount(who, votes.tie, len(names))
        a, b = (
            prior + np.bincount(who[rows], share, len(names)) + ties / 2
            for prior, share in zip(posterior.spec.reliability_prior, (1 - wrong, wrong), strict=True)
        )
        mean, (low, high) = a / (a + b), stats.beta.ppf(np.array(INTERVAL)[:, None], a, b)
    columns = {"votes": np.bincount(who, minlength=len(names)), "reliability": mean, "low": low, "high": high}
    columns |= {
        k: v.mean(0).cpu().numpy().astype(float) for k, v in trust.annotator_variables(shared).items()
    }
    return pd.DataFrame(columns, pd.Index(names, name="annotator"))


def _mixture_on_scores(posterior: ScorePosterior) -> tuple[Trust, Latents]:
    """The mixture's annotators, fitted to the scores of a trust component that has no reliability."""
    votes, spec = posterior.votes, posterior.spec
    rows = np.flatnonzero(usable(votes, ties=True) & ~posterior.held_out)
    n, ties = len(votes.annotators or "1"), bool(votes.tie[rows].any())
    sharpness = SHARPNESS_WITH_FEATURES if spec.shape else SHARPNESS
    mixture = MixtureTrust(len(rows), n, spec.reliability_prior, ties)
    trust = mixture.for_scores(sharpness, n > 1, n > 1 and has_sides(votes)).to(posterior.device)

    given = arguments_of(votes, rows, trust.sided)
    unit = np.sqrt(np.mean(posterior.fitted.mean**2 + posterior.fitted.std**2))
    mean, std = posterior.predictions()[:, rows] / unit
    judges = judges_of(trust, given, posterior.device)
    with torch.enable_grad():
        judges.fit_to(np.where(given["vote"] == 0, -mean, mean), std**2)
    with posterior.reading():
        sites, count = trust.latent_sites(judges.vote, judges.annotator)[0], int(np.clip(2e7 / n, 200, 2000))
        return trust, {
            name: unconstrained_normal(site["fn"], judges.loc[name][0], judges.scale[name][0]).sample(
                (count,)
            )
            for name, site in sites.items()
        }
