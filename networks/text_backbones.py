"""Frozen pretrained text encoders from sentence-transformers or transformers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.networks.model_files import ModelFiles, loading

_DEFAULT_TOKENS = 512
_TOKENIZERS = ("tokenizer*", "vocab.*", "s*piece*.model")

# From hidden states (n, tokens, width) and a mask (n, tokens, 1) of the tokens that are no padding.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda hidden, real: hidden[:, 0],
    "max": lambda hidden, real: hidden.masked_fill(real == 0, -torch.inf).amax(1),
    "mean": lambda hidden, real: (hidden * real).sum(1) / real.sum(1),
    "mean_sqrt_len": lambda hidden, real: (hidden * real).sum(1) / real.sum(1).sqrt(),
    "lasttoken": lambda hidden, real: hidden[torch.arange(len(hidden)), real.sum((1, 2)).long() - 1],
}


class TextBackbone(nn.Module, ABC):
    """Texts to one vector each. A text is cut after `max_tokens`, and one without any token gets zeros."""

    max_tokens: int

    def forward(self, texts: Sequence[str]) -> Tensor:
        """The features of `texts`, as `(n, width)`."""
        lengths = self._lengths(texts)
        # A network cannot read zero tokens, so it reads a stand-in, whose features are then wiped.
        features = self._encode([text if n else "a" for text, n in zip(texts, lengths, strict=True)])
        return features * (features.new_tensor(lengths) > 0)[:, None]

    def too_long(self, texts: Sequence[str]) -> int:
        """How many of `texts` are cut."""
        return sum(length > self.max_tokens for length in self._lengths(texts))

    @abstractmethod
    def _encode(self, texts: list[str]) -> Tensor: ...

    @abstractmethod
    def _lengths(self, texts: Sequence[str]) -> list[int]:
        """Each text's number of tokens, counted up to one more than `max_tokens`."""


def text_backbone(name: str, files: ModelFiles | None = None) -> TextBackbone:
    """Load a text encoder. No code is run from its files.

    Args:
        name: A model on huggingface.co, such as "sentence-transformers/all-MiniLM-L6-v2", or its folder.
        files: Where the model lies, if it has been found already.

    Returns:
        The frozen network.
    """
    with loading(name):
        files = files or ModelFiles.find(name, with_steps=True)
        network = _SentenceModel(files) if files.with_steps and files.steps else _PooledTokens(files)
        network.eval().requires_grad_(False)
        network(["a"])  # fail here if ever
    return network


class _SentenceModel(TextBackbone):
    """A sentence-transformers model, with its own prompt, length, pooling and further steps."""

    def __init__(self, files: ModelFiles) -> None:
        from sentence_transformers import SentenceTransformer
        from transformers import PreTrainedModel

        super().__init__()
        self.model = SentenceTransformer(
            str(files.folder),
            device="cpu",
            local_files_only=True,
            trust_remote_code=False,
            model_kwargs={"use_safetensors": True, "dtype": "float32"},
        )
        for step, module in zip(files.steps, self.model, strict=False):
            for network in module.children():
                if isinstance(network, PreTrainedModel):  # the library would leave missing weights random
                    ModelFiles(files.folder / step["path"]).transformers_model(type(network).__name__)
        self.max_tokens = self.model.max_seq_length or _DEFAULT_TOKENS
        self.prompt = self.model.prompts.get(self.model.default_prompt_name or "") or ""

    def _encode(self, texts: list[str]) -> Tensor:
        return self.model.encode(texts, convert_to_tensor=True, show_progress_bar=False)

    def _lengths(self, texts: Sequence[str]) -> list[int]:
        prompted = [self.prompt + text for text in texts]
        if not callable(self.model.tokenizer):  # static embeddings, which cut no text
            return [len(tokens) for tokens in self.model.tokenizer.encode_batch(prompted)]
        return _count(self.model.tokenizer, prompted, self.max_tokens)


class _PooledTokens(TextBackbone):
    """The mean of a transformers model's tokens.

    Without `with_steps`, sentence-transformers models are read this way too, with the pooling, the
    scaling and the length that those name.
    """

    def __init__(self, files: ModelFiles) -> None:
        from transformers import AutoTokenizer

        super().__init__()
        if files.is_timm or not any(any(files.folder.glob(pattern)) for pattern in _TOKENIZERS):
            raise ValueError("the items are texts, and it has no tokenizer")
        self.poolings, self.unit_length = _recipe(files)
        config = files.settings("config.json")
        encoder_alone = any(name.endswith("T5EncoderModel") for name in config.get("architectures") or ())
        whole = files.transformers_model("AutoModelForTextEncoding" if encoder_alone else "AutoModel")
        self.network = getattr(whole, "encoder" if config.get("is_encoder_decoder") else "text_model", whole)
        self.tokenizer = AutoTokenizer.from_pretrained(
            files.folder, trust_remote_code=False, padding_side="right"
        )
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        settings = files.settings("sentence_bert_config.json")
        positions = config.get("text_config", config).get("max_position_embeddings", _DEFAULT_TOKENS)
        self.max_tokens = min(settings.get("max_seq_length") or positions, self.tokenizer.model_max_length)
        self.lower_case = settings.get("do_lower_case", False)

    def _encode(self, texts: list[str]) -> Tensor:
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

    def _lengths(self, texts: Sequence[str]) -> list[int]:
        return _count(self.tokenizer, list(texts), self.max_tokens)


def _count(tokenizer: Callable, texts: list[str], most: int) -> list[int]:
    return [len(row) for row in tokenizer(texts, truncation=True, max_length=most + 1)["input_ids"]]


def _recipe(files: ModelFiles) -> tuple[list[str], bool]:
    """The poolings that a model names, and whether it then scales its vectors to unit length."""
    steps = {step["type"].rpartition(".")[2]: step["path"] for step in files.steps}
    config = files.settings(f"{steps.get('Pooling', '1_Pooling')}/config.json")
    switches = [
        key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]
    ]
    named = config.get("pooling_mode") or switches or "mean"
    poolings = [name.partition("_token")[0] for name in ([named] if isinstance(named, str) else named)]
    return poolings, "Normalize" in steps
