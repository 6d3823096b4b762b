"""Small models of each kind that a user can save, and the answers that they give, on simulated data.

Run as a script under a release, it writes that release's `models.zip` to the folder that it is given.
"""

import contextlib
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import unbraid
from unbraid import guides, models
from unbraid.data import read_choices, read_comparisons


class StudentPrior(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.log_df = nn.Parameter(torch.ones(shape))

    def forward(self):
        return dist.StudentT(self.log_df.exp()).to_event(self.log_df.dim())


def lapsing(margin, vote, annotator, alpha):
    with pyro.plate("votes", margin.shape[-1], device=margin.device), pyro.poutine.scale(scale=alpha):
        pyro.sample("vote", dist.Bernoulli(0.1 + 0.8 * torch.sigmoid(3 * margin)), obs=vote)


def keen_annotators(margin, vote, annotator, alpha):
    with pyro.plate("annotators", 3, device=margin.device):
        keenness = pyro.sample("keenness", dist.LogNormal(1.0, 0.5))
    with pyro.plate("votes", margin.shape[-1], device=margin.device), pyro.poutine.scale(scale=alpha):
        pyro.sample("vote", dist.Bernoulli(logits=keenness[..., annotator] * margin), obs=vote)


class InkModel(models.ROVAEModel):
    def __init__(self, *args):
        super().__init__(*args)
        self.prior_ink = models.NormalPrior()

    def latents(self, **context):
        return super().latents(**context) | {"ink": pyro.sample("ink", self.prior_ink())}


class InkGuide(guides.ROVAEGuide):
    def __init__(self, *args):
        super().__init__(*args)
        self.encoder_ink = guides.GaussianHead()

    def latents(self, h):
        return super().latents(h) | {"ink": pyro.sample("ink", self.encoder_ink(h))}


class AtHome(models.ROVAEModel):
    def margin(self, z, pairs, home):
        return super().margin(z, pairs) + home * pyro.sample("advantage", dist.Normal(0.0, 1.0))


class Grouped(models.ROVAEModel):
    def forward(self, group, **batch):
        with pyro.plate("groups", 2):
            mean = pyro.sample("group_mean", dist.Normal(0.0, 1.0))
        super().forward(centre=mean[group], **batch)

    def latents(self, centre):
        return {"u": pyro.sample("u", dist.Normal(centre, 1.0)), "v": pyro.sample("v", self.prior_v())}


class Linear(nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.decoder = nn.Linear(2, columns)

    def forward(self, x, share):
        with pyro.plate("rows", len(x), device=x.device), pyro.poutine.scale(scale=share):
            z = pyro.sample("z", dist.Normal(x.new_zeros(2), 1.0).to_event(1))
            pyro.sample("x", dist.Normal(self.decoder(z), 1.0).to_event(1), obs=x)


class LinearGuide(nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.encoder = nn.Linear(columns, 2)

    def forward(self, x, share):
        with pyro.plate("rows", len(x), device=x.device), pyro.poutine.scale(scale=share):
            pyro.sample("z", dist.Normal(self.encoder(x), 0.5).to_event(1))


class VAE(unbraid.PyroEstimator):
    def build(self, shape):
        return Linear(*shape), LinearGuide(*shape)


CHAINS = {"inference": "nuts", "chains": 2, "draws": 12}

#: A name starts with the form of `X`. With "sides", the votes have annotators, ties and sides.
MODELS = {
    "featureless-gaussian": {},
    "featureless-none": {"trust": "none"},
    "featureless-mixture": {"trust": "mixture"},
    "featureless-mixture-sides": {"trust": "mixture"},
    "featureless-gaussian-sides-svi": {"inference": "svi"},
    "featureless-mixture-sides-svi": {"trust": "mixture", "inference": "svi"},
    "featureless-gaussian-nuts": CHAINS,
    "featureless-mixture-sides-nuts": {"trust": "mixture", **CHAINS},
    "featureless-paper": {"objective": "paper"},
    "featureless-own-prior": {"trust": "none"},
    "featureless-own-trust": {"trust": "none"},
    "table-gaussian-sides": {"validation_fraction": 0.1},
    "table-none": {"trust": "none"},
    "table-mixture-sides-domains": {"trust": "mixture"},
    "table-mixture-sides-svi": {"trust": "mixture", "inference": "svi"},
    "table-none-nuts": {"trust": "none", **CHAINS},
    "table-paper": {"objective": "paper"},
    "table-own-prior": {},
    "table-own-latent": {"trust": "none"},
    "table-diva-domains": {},
    "table-diva-paper-domains": {"objective": "paper"},
    "counts-diva-domains": {"likelihood": "counts"},
    "images-mixture-sides": {"trust": "mixture"},
    "featureless-mixture-sides-covariate": {"trust": "mixture"},
    "featureless-none-sides-own-margin": {"trust": "none", **CHAINS},
    "featureless-gaussian-own-groups": CHAINS,
    "featureless-gaussian-grades": {},
    "featureless-mixture-grades": {"trust": "mixture"},
    "featureless-gaussian-choices": CHAINS,
    "featureless-mixture-choices": {"trust": "mixture", **CHAINS},
    "table-mixture-sides-own-margin": {"trust": "mixture", **CHAINS},
    "table-none-own-groups": {"trust": "none", **CHAINS},
    "images-diva-domains": {},
    "images-none-backbone": {"trust": "none", "backbone": "image-encoder", "backbone_size": 32},
    "images-diva-backbone": {"backbone": "image-encoder", "backbone_size": 32},
    "texts-gaussian-backbone": {"backbone": "text-encoder"},
    "featureless-mixture-sides-svi-own-margin": {"trust": "mixture", "inference": "svi"},
    "featureless-none-nuts-own-prior": {"trust": "none", **CHAINS},
    "featureless-none-advi-own-prior": {"trust": "none"},  # recorded with no time allowed for NUTS
    "featureless-none-sides-own-annotators": {"trust": "none"},
    "featureless-no-votes": {},
    "table-diva-smoothed-domains": {"smoothing": 0.5},
    "table-diva-plain": {},
    "table-vae": {},
}


def own_code(name):
    """The arguments that are code, which both the estimator and `load` need."""
    if name.endswith("own-prior"):
        return {"parts": {"prior_u": StudentPrior()}}
    if name.endswith("own-trust"):
        return {"parts": {"trust": lapsing}}
    if name.endswith("own-annotators"):
        return {"parts": {"trust": keen_annotators}}
    if name.endswith("own-latent"):
        return {"model": InkModel, "guide": InkGuide}
    if name.endswith("own-margin"):
        return {"model": AtHome}
    if name.endswith("own-groups"):
        return {"model": Grouped}
    return {}


def load(name, folder):
    if name.endswith("vae"):
        return VAE.load(folder, device="cpu")
    return unbraid.load(folder, device="cpu", **own_code(name))


def simulate():
    """40 items, of which the last 10 are new, and 260 votes on the others, of which the last 20 are new."""
    random = np.random.default_rng(0)
    t = random.uniform(size=40)
    left = random.integers(30, size=260)
    right = (left + random.integers(1, 30, size=260)) % 30
    annotator = random.integers(3, size=260)
    margin = t[left] - t[right] + 0.1 * random.normal(size=260)
    outcome = np.where(abs(margin) < 0.05, "tie", np.where(margin > 0, "left", "right"))
    outcome[(annotator == 2) & (random.random(260) < 0.6)] = "left"
    return {
        "table": np.outer(t, [3, -2, 0]) + 0.3 * random.normal(size=(40, 3)),
        "counts": random.poisson(np.exp(1 + np.outer(t, [3, -1, 0, 1]))),
        "images": np.uint8(200 * t[:, None, None] + 50 * random.random((40, 8, 8))),
        "y": np.where(np.arange(40) % 4 == 0, -1, t > 0.5),
        "domains": np.array(["north", "south"])[np.arange(40) % 2],
        "annotator": np.array(["careful", "keen", "leans left"])[annotator],
        "left": left,
        "right": right,
        "winner": outcome,
        "texts": np.array(["film " + "good " * k + "bad " * (39 - k) for k in t.argsort().argsort()]),
    }


def write_encoders(folder):
    """Tiny untrained backbones, which a saved model finds because they lie beside it."""
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    images = transformers.ViTConfig(image_size=32, patch_size=8, **sizes)
    transformers.ViTModel(images).save_pretrained(folder / "image-encoder")
    texts = folder / "text-encoder"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
    config = transformers.BertConfig(vocab_size=len(words), max_position_embeddings=64, **sizes)
    transformers.BertModel(config).save_pretrained(texts)
    (texts / "vocab.txt").write_text("\n".join(words))
    transformers.BertTokenizerFast.from_pretrained(texts).save_pretrained(texts)


def votes_for(name, data, rows):
    votes = pd.DataFrame({column: data[column] for column in ("annotator", "left", "right", "winner")})
    lead = data["table"][votes["left"], 0] - data["table"][votes["right"], 0]
    if "grades" in name:
        graded = votes.drop(columns="winner").assign(rating=lead.round().clip(-2, 2).astype(int))
        return read_comparisons(graded[rows], grade="rating", left_wins=2)
    if "choices" in name:
        shown = (data["left"][:, None] + [0, 7, 13]) % 30
        best = shown[np.arange(len(shown)), data["table"][shown, 0].argmax(1)]
        answers = pd.DataFrame(shown, columns=["a", "b", "c"]).assign(best=best, annotator=data["annotator"])
        return read_choices(answers[rows], items=["a", "b", "c"], best="best")
    if "covariate" in name or "own-margin" in name:
        return votes.assign(home=np.arange(len(votes)) % 2.0)[rows]
    if "sides" in name:
        return votes[rows]
    pairs = votes[["left", "right"]].to_numpy()
    return np.where(votes[["winner"]] == "right", pairs[:, ::-1], pairs)[rows]


def further_columns(name):
    if "covariate" in name:
        return {"covariates": ["home"]}
    if "own-margin" in name:
        return {"vote_extra": ["home"]}
    if "own-groups" in name:
        return {"extra": {"group": np.arange(30) % 2}}
    return {}


def fit(name, data):
    arguments = {"max_steps": 40, "random_state": 0, "progress": False, "device": "cpu"}
    arguments |= MODELS[name] | own_code(name)
    domains = data["domains"][:30] if "domains" in name else None
    votes = votes_for(name, data, slice(240))
    if "no-votes" in name:
        return unbraid.ROVAE(**arguments).fit(None, None, items=range(30))
    if name.startswith("featureless"):
        return unbraid.ROVAE(**arguments).fit(None, votes, **further_columns(name))
    X = data[name.split("-")[0]][:30]
    if name.endswith("vae"):
        return VAE(**arguments).fit(X)
    if name.endswith("plain"):
        return unbraid.PlainClassifier(**arguments).fit(X, data["y"][:30])
    if "diva" in name:
        return unbraid.DIVA(latent_dim=2, **arguments).fit(X, data["y"][:30], domains)
    return unbraid.ROVAE(latent_dim=2, **arguments).fit(X, votes, domains, **further_columns(name))


def questions(name, fitted, data):
    """What a user can ask of this model: functions without arguments, by name."""
    if "no-votes" in name:
        return {"scores": fitted.scores}
    X = data.get(name.split("-")[0])
    asked = {"history": lambda: fitted.history_}
    if name.endswith("vae"):
        return asked | {"encode": lambda: fitted.encode(X)["z"]}
    if name.endswith("plain"):
        return asked | {"predict_proba": lambda: fitted.predict_proba(X)}
    if X is not None:
        asked["transform"] = lambda: fitted.transform(X)
        asked["decode"] = lambda: fitted.decode(fitted.encode(X))
        asked["sample"] = lambda: fitted.sample(3, random_state=0)
    if "diva" in name:
        asked["predict_proba"] = lambda: fitted.predict_proba(X)
        asked["predict"] = lambda: fitted.predict(X)
        asked["swap"] = lambda: fitted.swap(X[:3], y=1)
        if "paper" not in name:
            asked["effects"] = lambda: fitted.population_.effects()
        return asked

    if X is None:
        known = None
        a, b = np.arange(10), np.arange(10, 20)
    else:
        known = X[:30]
        a, b = X[:10], X[25:35]
        asked["scores of fitted rows"] = lambda: fitted.scores(known)
        asked["scores of new rows"] = lambda: fitted.scores(X[30:])
    if name.startswith("images") and "backbone" not in name:
        asked["traverse"] = lambda: fitted.traverse(X[:2], 3)
    if "covariate" in name:
        asked["effects"] = fitted.effects
    if "sides" in name:
        asked["outcomes of one annotator"] = lambda: fitted.outcomes(a, b, annotator="leans left")
    new_votes = votes_for(name, data, slice(240, None))
    return asked | {
        "scores": fitted.scores,
        "compare": lambda: fitted.compare(a, b),
        "p_better": lambda: fitted.p_better(a, b),
        "outcomes": lambda: fitted.outcomes(a, b),
        "trust": fitted.trust,
        "annotators": fitted.annotators,
        "log_likelihood": fitted.log_likelihood,
        "log_likelihood of new votes": lambda: fitted.log_likelihood(known, new_votes),
    }


def columns(answer):
    """An answer as plain arrays by name, which need no pickle."""
    if not isinstance(answer, pd.DataFrame):
        return {"values": np.asarray(answer)}
    found = {"index": np.array(list(map(str, answer.index)))}
    for name, column in answer.items():
        if column.dtype.kind in "fiub":
            found[str(name)] = column.to_numpy(np.float32)
        else:
            found[str(name)] = np.array(column.fillna("").tolist(), str)
    return found


def answers(name, fitted, data, only=None):
    """Each column of each answer, or of the answers to `only`, under a key such as "scores: std"."""
    found = {}
    for question, ask in questions(name, fitted, data).items():
        if only is None or question in only:
            found |= {f"{question}: {column}": values for column, values in columns(ask()).items()}
    return found


def round_large_matrices(optimizer, args, kwargs):
    """Weights that take few values keep the archive small. No matrix may become all zeros."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.numel() > 1000:
                steps = max(12, 1 / parameter.data.abs().max().clamp(min=1e-3).item() // 1)
                parameter.data.copy_((steps * parameter.data).round() / steps + 0.0)


def write(folder):
    data = simulate()
    np.savez(folder / "data.npz", **data)
    write_encoders(folder)
    for name in MODELS:
        fit(name, data).save(folder / name)
        fitted = load(name, folder / name)
        np.savez(folder / f"{name}.npz", **answers(name, fitted, data))


if __name__ == "__main__":
    register_optimizer_step_post_hook(round_large_matrices)
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(Path(sys.argv[1], "models.zip"), "x", zipfile.ZIP_BZIP2) as archive,
    ):
        with contextlib.chdir(scratch):
            write(Path(scratch))
        for path in sorted(Path(scratch).rglob("*.*")):
            archive.write(path, path.relative_to(scratch))
