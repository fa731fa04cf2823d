"""Causal language models of Hugging Face `transformers`, as scorers of whole sentences."""

import hashlib
import logging
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import user_path
from rnnlm_jax.text.encoded_lines import EncodedLines, count_words
from rnnlm_jax.text.moses import unescaped
from rnnlm_jax.text.reading import END, START

log = logging.getLogger(__name__)

PREFIX = "hf:"
_FINGERPRINT_VALUES = 1024


def names_pretrained(lm: object) -> bool:
    return isinstance(lm, (str, os.PathLike)) and os.fspath(lm).startswith(PREFIX)


def local_folder(name: Any) -> Path | None:
    """The folder in `hf:FOLDER`, or None if that is a name on the Hub."""
    path = user_path(os.fspath(name).removeprefix(PREFIX))
    return path.absolute() if path.is_dir() else None


def as_written(sentence: str) -> str:
    """The sentence as the model gets it: a transcript in capitals gets sentence case and a full stop."""
    words = unicodedata.normalize("NFC", unescaped(sentence)).split()
    text = " ".join(word for word in words if word not in (START, END))
    # `isupper` passes over letters that have no case, such as the Chinese around an acronym.
    if not text.isupper() or sum(map(str.isupper, text)) < 0.9 * sum(map(str.isalpha, text)):
        return text
    text = re.sub(r"\bi\b", "I", text.capitalize())
    return text if text[-1] in ".?!" else f"{text}."


class PretrainedModel:
    """A `SentenceScorer` that `evaluate` and `score` take too. docs/scoring.md says how it reads text."""

    name = "PretrainedLM"

    def __init__(self, source: Any) -> None:
        """`source` is `hf:NAME` or `hf:FOLDER`."""
        self.path = local_folder(source)
        self.source = f"{PREFIX}{self.path}" if self.path else os.fspath(source)
        if not (find_spec("torch") and find_spec("transformers")):
            raise UserError(
                f'{source} needs PyTorch and transformers. In the clone, run: pip install ".[hf]"'
            )
        from rnnlm_jax.models.transformer_scoring import TokenScorer  # PyTorch takes seconds to import.

        self._tokenizer, self._model = _open(self.source)
        self._scorer = TokenScorer(self._model, self.source)
        tokenizer = self._tokenizer
        start = next((mark for mark in _start_tokens(tokenizer) if mark is not None), None)
        if start is None:
            raise UserError(
                f"{source} has no start or end token to begin a sentence with. Take another model."
            )
        self._start = start
        self._end = start if tokenizer.eos_token_id is None else tokenizer.eos_token_id

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return PretrainedModel, (self.source,)

    def fingerprint(self) -> str:
        """A SHA-256 of the start of each array of weights."""
        digest = hashlib.sha256()
        for weights in self._model.parameters():
            digest.update(weights.detach().flatten()[:_FINGERPRINT_VALUES].float().cpu().numpy().tobytes())
        return digest.hexdigest()

    def score(self, sentences: str | Iterable[str]) -> Any:
        """Each sentence's log10 probability. An empty one gets that of the end token, so it is not free.

        A single string gives a single number, as with the other models.
        """
        if isinstance(sentences, str):
            return float(self.score([sentences])[0])
        scores = self._log10_probs([ids or [self._end] for ids in self._encoded(list(sentences))])
        return np.array([values.sum(dtype=np.float64) for values in scores])

    def score_lines(self, text: str, keep_tokens: bool) -> tuple[EncodedLines, np.ndarray]:
        """The tokens of a block of lines, and their log10 probabilities. An empty line has none."""
        sentences = self._encoded(text.split("\n"))
        ids = np.array([token for sentence in sentences for token in sentence], np.int32)
        tokens = list(map(self._tokenizer.convert_ids_to_tokens, sentences)) if keep_tokens else None
        lines = EncodedLines(text, ids, np.array(list(map(len, sentences))), tokens, count_words(text))
        return lines, np.concatenate(self._log10_probs(sentences))

    def _encoded(self, sentences: list[str]) -> list[list[int]]:
        if not sentences:
            return []
        # A special token's spelling in the user's text stays text.
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return list(self._tokenizer(list(map(as_written, sentences)), **options)["input_ids"])

    def _log10_probs(self, sentences: Sequence[list[int]]) -> list[np.ndarray]:
        scores = self._scorer.log_probs([(self._start, *ids) for ids in sentences])
        return [values / np.float32(math.log(10)) for values in scores]


def _start_tokens(tokenizer: Any) -> Iterator[int | None]:
    """The tokens that a text may have followed in training, the surest first."""
    plain, marked = (tokenizer("a", add_special_tokens=adds)["input_ids"] for adds in (False, True))
    # XGLM and BioGPT begin with </s>, though they name <s> as their start token.
    yield from marked[: marked.index(plain[0])][:1]
    # A chat model names the marks of a turn, and its documents lay between these.
    yield tokenizer.get_added_vocab().get("<|endoftext|>")
    yield tokenizer.bos_token_id
    yield tokenizer.eos_token_id


def _open(source: str) -> tuple[Any, Any]:
    import torch
    import transformers
    from safetensors import SafetensorError

    name = source.removeprefix(PREFIX)
    on_gpu = torch.cuda.is_available()
    try:
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            trust_remote_code=False,
            weights_only=True,
            dtype="auto" if on_gpu else torch.float32,
            output_loading_info=True,
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError, RuntimeError, ImportError, UnpicklingError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{source} needs code from its repository, which is never run here. Take a model whose "
                "architecture is part of transformers."
            ) from error
        problem = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"Cannot open {source}: {problem}. Give a causal language model's name on the Hub, or "
            "a folder that save_pretrained wrote with both the model and its tokenizer."
        ) from error
    model, report = loaded
    if report["missing_keys"]:
        raise UserError(
            f"{source} lacks weights such as {min(report['missing_keys'])}, which would be random. Give a "
            "whole causal language model."
        )
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise UserError(f"{source} has no tokenizer. Save it into the same folder, with save_pretrained.")
    log.info(f"Scoring with {source} on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}")
    return tokenizer, (model.cuda() if on_gpu else model).eval()
