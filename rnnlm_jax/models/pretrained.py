"""Language and translation models of Hugging Face `transformers`, as scorers of whole sentences."""

import hashlib
import logging
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.extras import require_extra
from rnnlm_jax.core.files import user_path
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.models.pair_encoding import PairEncoder
from rnnlm_jax.text.encoded_lines import EncodedLines, count_words
from rnnlm_jax.text.moses import unescaped
from rnnlm_jax.text.reading import END, START

log = logging.getLogger(__name__)

PREFIX = "hf:"
_FINGERPRINT_VALUES = 1024
# As in hf:NAME@from:en@to:fr. Neither a shell nor Hydra gives these marks a meaning.
_OPTION = re.compile(r"@(from|to|prefix):")


def names_pretrained(lm: object) -> bool:
    return isinstance(lm, (str, os.PathLike)) and os.fspath(lm).startswith(PREFIX)


def _name_and_options(source: Any) -> tuple[str, dict[str, str]]:
    name, *rest = _OPTION.split(os.fspath(source).removeprefix(PREFIX))
    return name, dict(sorted(zip(rest[::2], map(str.strip, rest[1::2]), strict=True)))


def local_folder(name: Any) -> Path | None:
    """The folder in `hf:FOLDER`, or None if that is a name on the Hub."""
    path = user_path(_name_and_options(name)[0])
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


def _suffix(options: dict[str, str]) -> str:
    return "".join(f"@{key}:{value}" for key, value in options.items())


def absolute_name(source: Any) -> str:
    """The name by which it opens from any working folder."""
    name, options = _name_and_options(source)
    return f"{PREFIX}{local_folder(source) or name}{_suffix(options)}"


def open_pretrained(source: Any) -> "AnyPretrained":
    """The model `hf:NAME` or `hf:FOLDER`, of the class that its configuration calls for."""
    return PretrainedTranslator(source) if _translates(source) else PretrainedModel(source)


class Pretrained:
    """A model and its tokenizer. `source` opens them again from any folder."""

    name: str
    _auto_class: str

    def __init__(self, source: Any) -> None:
        """`source` is `hf:NAME` or `hf:FOLDER`, with any options."""
        self._options = _name_and_options(source)[1]
        self.path, self.source = local_folder(source), absolute_name(source)
        self._tokenizer, self._model = _open(self.source, self._auto_class)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.source,)

    def fingerprint(self) -> str:
        """A SHA-256 of the options and of the start of each array of weights."""
        digest = hashlib.sha256(_suffix(self._options).encode())
        for weights in self._model.parameters():
            digest.update(weights.detach().flatten()[:_FINGERPRINT_VALUES].float().cpu().numpy().tobytes())
        return digest.hexdigest()

    def _lines(self, text: str, sentences: list[list[int]], keep_tokens: bool) -> EncodedLines:
        ids = np.array([token for sentence in sentences for token in sentence], np.int32)
        tokens = list(map(self._tokenizer.convert_ids_to_tokens, sentences)) if keep_tokens else None
        return EncodedLines(text, ids, np.array(list(map(len, sentences))), tokens, count_words(text))


class PretrainedModel(Pretrained):
    """A `SentenceScorer` that `evaluate` and `score` take too. docs/scoring.md says how it reads text."""

    name = "PretrainedLM"
    _auto_class = "AutoModelForCausalLM"

    def __init__(self, source: Any) -> None:
        if _translates(source):
            raise UserError(
                f"{source} is an encoder-decoder model, which scores a sentence only beside its source. "
                "Give a causal language model here."
            )
        if options := _name_and_options(source)[1]:
            raise UserError(f"{source} is no translation model. Leave out @{min(options)}:")
        super().__init__(source)
        from rnnlm_jax.models.transformer_scoring import TokenScorer  # PyTorch takes seconds to import.

        self._scorer = TokenScorer(self._model, self.source)
        tokenizer = self._tokenizer
        start = next((mark for mark in _start_tokens(tokenizer) if mark is not None), None)
        if start is None:
            raise UserError(
                f"{source} has no start or end token to begin a sentence with. Take another model."
            )
        self._start = start
        self._end = start if tokenizer.eos_token_id is None else tokenizer.eos_token_id

    def score(self, sentences: str | Iterable[str]) -> Any:
        """Each sentence's log10 probability. An empty one gets that of the end token, so it is not free.

        A single string gives a single number, as with the other models.
        """
        if isinstance(sentences, str):
            return float(self.score([sentences])[0])
        scores = self._log10_probs([ids or [self._end] for ids in self._encoded(list(sentences))])
        return np.array([values.sum(dtype=np.float64) for values in scores])

    def perplexity(self, sentence: str) -> float:
        """One sentence's, for each of the model's tokens."""
        log10_probs = [log10_prob for log10_prob, _, _ in self.full_scores(sentence)]
        return 10.0 ** (-sum(log10_probs) / len(log10_probs))

    def full_scores(self, sentence: str) -> Iterator[tuple[float, int, bool]]:
        """As a network's, for each of the model's tokens. None is unknown."""
        (log10_probs,) = self._log10_probs([self._encoded([sentence])[0] or [self._end]])
        return ((log10_prob, length, False) for length, log10_prob in enumerate(log10_probs.tolist(), 2))

    def score_lines(self, text: str, keep_tokens: bool) -> tuple[EncodedLines, np.ndarray]:
        """The tokens of a block of lines, and their log10 probabilities. An empty line has none."""
        sentences = self._encoded(text.split("\n"))
        return self._lines(text, sentences, keep_tokens), np.concatenate(self._log10_probs(sentences))

    def _encoded(self, sentences: list[str]) -> list[list[int]]:
        if not sentences:
            return []
        # A special token's spelling in the user's text stays text.
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return list(self._tokenizer(list(map(as_written, sentences)), **options)["input_ids"])

    def _log10_probs(self, sentences: Sequence[list[int]]) -> list[np.ndarray]:
        scores = self._scorer.log_probs([(self._start, *ids) for ids in sentences])
        return [values / np.float32(math.log(10)) for values in scores]


class PretrainedTranslator(Pretrained):
    """An encoder-decoder model, which scores a translation given its source. See docs/scoring.md."""

    name = "PretrainedTM"
    _auto_class = "AutoModelForSeq2SeqLM"

    def __init__(self, source: Any) -> None:
        if not _translates(source):
            raise UserError(f"{source} takes no source sentence. Give an encoder-decoder model.")
        super().__init__(source)
        from rnnlm_jax.models.translation_scoring import PairScorer  # PyTorch takes seconds to import.

        self._scorer = PairScorer(self._model, self.source)
        self._encoder = PairEncoder(self._tokenizer, self._options, self._scorer.context, self.source)
        self._given = self._scorer.given_tokens(self._encoder.marks, self._encoder.end)
        tasks = getattr(self._model.config, "task_specific_params", None) or {}
        prefixes = [
            task["prefix"] for key, task in tasks.items() if "translation" in key and task.get("prefix")
        ]
        # A fine-tuned model inherits these, and may need none.
        if prefixes and "prefix" not in self._options:
            warn(
                f"{source} may need its task named. If so, add a prefix such as @prefix:{prefixes[0].strip()}"
            )

    def score_pairs(self, sources: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        """Each hypothesis's log10 probability, with its end token, given the source at the same index."""
        return np.array([values.sum(dtype=np.float64) for values in self._scored(sources, hypotheses)[1]])

    def score_lines(
        self, text: str, keep_tokens: bool, sources: Sequence[str]
    ) -> tuple[EncodedLines, np.ndarray]:
        """The tokens of a block of lines, and their log10 probabilities. An empty line has none."""
        lines = text.split("\n")
        sentences, scores = self._scored(sources, lines)
        for index, line in enumerate(lines):
            if not as_written(line):
                sentences[index], scores[index] = [], scores[index][:0]
        return self._lines(text, sentences, keep_tokens), np.concatenate(scores)

    def _scored(
        self, sources: Sequence[str], hypotheses: Sequence[str]
    ) -> tuple[list[list[int]], list[np.ndarray]]:
        """Each hypothesis's tokens, and their log10 probabilities."""
        if len(sources) != len(hypotheses):
            raise UserError(
                f"There are {len(sources):,} sources for {len(hypotheses):,} sentences. Give one each."
            )
        encoded = self._encoder.encoded(list(map(as_written, sources)), list(map(as_written, hypotheses)))
        pairs = [pair for parts in encoded for pair in parts]
        scores = dict(zip(pairs, self._scorer.log_probs(pairs, self._given), strict=True))
        return (
            [[token for _, target in parts for token in target] for parts in encoded],
            [
                np.concatenate([scores[pair] for pair in parts]) / np.float32(math.log(10))
                for parts in encoded
            ],
        )


AnyPretrained = PretrainedModel | PretrainedTranslator


def _start_tokens(tokenizer: Any) -> Iterator[int | None]:
    """The tokens that a text may have followed in training, the surest first."""
    plain, marked = (tokenizer("a", add_special_tokens=adds)["input_ids"] for adds in (False, True))
    # XGLM and BioGPT begin with </s>, though they name <s> as their start token.
    yield from marked[: marked.index(plain[0])][:1]
    # A chat model names the marks of a turn, and its documents lay between these.
    yield tokenizer.get_added_vocab().get("<|endoftext|>")
    yield tokenizer.bos_token_id
    yield tokenizer.eos_token_id


def _translates(source: Any) -> bool:
    """Whether it is an encoder-decoder model. Only its configuration is read."""
    require_extra("hf", source, "torch", "transformers")
    import transformers

    name = local_folder(source) or _name_and_options(source)[0]
    with _explaining_failures(source):
        return bool(transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).is_encoder_decoder)


@contextmanager
def _explaining_failures(source: Any) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, ValueError, RuntimeError, ImportError, UnpicklingError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{source} needs code from its repository, which is never run here. Take a model whose "
                "architecture is part of transformers."
            ) from error
        problem = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"Cannot open {source}: {problem}. Give a causal language model's or a translation model's name "
            "on the Hub, or a folder that save_pretrained wrote with both the model and its tokenizer."
        ) from error


def _open(source: str, kind: str) -> tuple[Any, Any]:
    """The tokenizer and the model, which the class of `transformers` that is named `kind` loads."""
    import torch
    import transformers

    name = _name_and_options(source)[0]
    on_gpu = torch.cuda.is_available()
    with _explaining_failures(source):
        model, report = getattr(transformers, kind).from_pretrained(
            name,
            trust_remote_code=False,
            weights_only=True,
            dtype="auto" if on_gpu else torch.float32,
            output_loading_info=True,
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if report["missing_keys"]:
        raise UserError(
            f"{source} lacks weights such as {min(report['missing_keys'])}, which would be random. Give a "
            "whole model."
        )
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise UserError(f"{source} has no tokenizer. Save it into the same folder, with save_pretrained.")
    log.info(f"Scoring with {source} on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}")
    return tokenizer, (model.cuda() if on_gpu else model).eval()
