"""Frozen pretrained text encoders from transformers, pooled as sentence-transformers would."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.networks.model_files import ModelFiles, loading

_DEFAULT_TOKENS = 512

# From hidden states (n, tokens, width) and a mask (n, tokens, 1) of the tokens that are no padding.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda hidden, real: hidden[:, 0],
    "max": lambda hidden, real: hidden.masked_fill(real == 0, -torch.inf).amax(1),
    "mean": lambda hidden, real: (hidden * real).sum(1) / real.sum(1),
    "mean_sqrt_len": lambda hidden, real: (hidden * real).sum(1) / real.sum(1).sqrt(),
    "lasttoken": lambda hidden, real: hidden[torch.arange(len(hidden)), real.sum((1, 2)).long() - 1],
}


class TextBackbone(nn.Module):
    """Texts to one vector each.

    A sentence-transformers model says how its tokens are pooled, whether the result has unit length, and
    after how many tokens (`max_tokens`) a text is cut. For any other model, the tokens are averaged.

    Args:
        name: A model on huggingface.co, such as "sentence-transformers/all-MiniLM-L6-v2", or a folder that
            holds one. No code is run from either.
        files: Where the model lies, if it has been found already.
    """

    def __init__(self, name: str, files: ModelFiles | None = None) -> None:
        super().__init__()
        with loading(name):
            from transformers import AutoTokenizer

            files = files or ModelFiles.find(name)
            if files.is_timm or not any(files.folder.glob("tokenizer*")):
                raise ValueError("the items are texts, and it has no tokenizer")
            self.poolings, self.unit_length = _recipe(files)
            whole, config = files.transformers_model(), files.settings("config.json")
            self.network = getattr(
                whole, "encoder" if config.get("is_encoder_decoder") else "text_model", whole
            )
            self.tokenizer = AutoTokenizer.from_pretrained(
                files.folder, trust_remote_code=False, padding_side="right"
            )
            self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
            settings = files.settings("sentence_bert_config.json")
            positions = config.get("text_config", config).get("max_position_embeddings", _DEFAULT_TOKENS)
            self.max_tokens = min(
                settings.get("max_seq_length") or positions, self.tokenizer.model_max_length
            )
            self.lower_case = settings.get("do_lower_case", False)
            self.eval().requires_grad_(False)
            self(["a"])  # fail here if ever

    def forward(self, texts: Sequence[str]) -> Tensor:
        texts = [text.lower() if self.lower_case else text for text in texts]
        tokens = self.tokenizer(
            texts, padding=True, truncation=True, max_length=self.max_tokens, return_tensors="pt"
        )
        tokens = tokens.to(next(self.parameters()).device)
        hidden = self.network(
            input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"]
        ).last_hidden_state
        real = tokens["attention_mask"][..., None].to(hidden.dtype)
        pooled = torch.cat([_POOLINGS[name](hidden, real) for name in self.poolings], -1)
        return F.normalize(pooled) if self.unit_length else pooled

    def too_long(self, texts: Sequence[str]) -> int:
        """How many of `texts` are cut."""
        tokens = self.tokenizer(list(texts), truncation=True, max_length=self.max_tokens + 1)["input_ids"]
        return sum(len(row) > self.max_tokens for row in tokens)


def _recipe(files: ModelFiles) -> tuple[list[str], bool]:
    """The poolings that a model names, and whether it then scales its vectors to unit length."""
    steps = {step["type"].rpartition(".")[2]: step["path"] for step in files.settings("modules.json")}
    if unknown := steps.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise ValueError(f"its {min(unknown)} step is not supported")
    config = files.settings(f"{steps.get('Pooling', '1_Pooling')}/config.json")
    switches = [
        key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]
    ]
    named = config.get("pooling_mode") or switches or "mean"
    poolings = [name.partition("_token")[0] for name in ([named] if isinstance(named, str) else named)]
    if unknown := set(poolings) - _POOLINGS.keys():
        raise ValueError(f"its pooling, {min(unknown)}, is not supported")
    return poolings, "Normalize" in steps
