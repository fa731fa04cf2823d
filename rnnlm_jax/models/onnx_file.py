"""A network as an ONNX file, which numbers its tokens as a recogniser does."""

from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.extras import require_extra
from rnnlm_jax.core.files import PathLike, first_bytes
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.text.reading import END, START, read_lines, split_words
from rnnlm_jax.text.subwords import WORD_START
from rnnlm_jax.text.vocabulary import END_ID, Vocabulary

_ENDS = ("<sos/eos>", END, START)
# Protocol buffers hold no more.
_MAX_BYTES = 2**31 - 2**24


def is_onnx_file(path: Path) -> bool:
    # The field of the format's version comes first.
    return first_bytes(path, 1) == b"\x08"


def onnx_of(model: Any, name: str, tokens_file: PathLike | None, streaming: bool) -> tuple[bytes, list[str]]:
    """The file's content, and the tokens that it numbers. `name` is the model's in messages."""
    require_extra("onnx", "format=onnx", "onnx")
    # JAX takes seconds to import.
    from rnnlm_jax.neural.model import NeuralModel
    from rnnlm_jax.neural.onnx.language_model import as_onnx
    from rnnlm_jax.neural.sharding.memory import array_bytes

    if not isinstance(model, NeuralModel):
        raise UserError(
            f"{name} is not one network, which ONNX is for. Add format=arpa or format=safetensors."
        )
    config = model.network.config
    for fails, obstacle in (
        (config.direction == "both", "is bidirectional"),
        (
            config.direction == "backward" and streaming,
            "reads backward, and streaming=true needs the next word",
        ),
        (config.maxent_size, "has maximum-entropy features"),
        (array_bytes(model.weights) * (1 + config.tied) > _MAX_BYTES, "is over ONNX's limit of 2 GB"),
    ):
        if fails:
            raise UserError(
                f"{name} cannot be exported to ONNX: it {obstacle}. Train another, or add format=safetensors."
            )
    tokens, ids = list(model.vocabulary.words), np.arange(len(model.vocabulary))
    if tokens_file is None:
        warn("The file has the model's own token ids. For sherpa-onnx, add the recogniser's tokens=FILE.")
    else:
        tokens, ids = _recognisers_tokens(tokens_file, model.vocabulary)
    end = next(tokens.index(mark) for mark in _ENDS if mark in tokens)
    return as_onnx(model, tokens, ids, end, streaming).SerializeToString(), tokens


def _recognisers_tokens(path: PathLike, vocabulary: Vocabulary) -> tuple[list[str], np.ndarray]:
    """The tokens by number, with a sentence mark added if there is none, and the model's id of each."""
    numbered: dict[int, str] = {}
    for line, fields in enumerate(map(split_words, read_lines(path)), 1):
        if not fields:
            continue
        if len(fields) > 2 or not fields[-1].isdecimal() or int(fields[-1]) in numbered:
            raise UserError(f"{path}, line {line}: expected a token and a number of its own, as in: THE 5")
        # A number alone is that of the space.
        numbered[int(fields[-1])] = fields[0] if fields[1:] else WORD_START
    if not numbered or max(numbered) >= len(numbered):
        raise UserError(
            f"{path} does not number its tokens from 0 without a gap. Give the recogniser's tokens.txt."
        )
    tokens = [numbered[number] for number in range(len(numbered))]
    tokens += [] if set(_ENDS) & set(tokens) else _ENDS[:1]
    ids = np.where(np.isin(tokens, _ENDS), END_ID, vocabulary.encode(tokens))
    words = [token for token in tokens if not token.startswith(("<", "#"))]
    lacking = [word for word in words if word not in vocabulary]
    example = "".join(lacking[:1])
    problem = f"The model lacks {len(lacking):,} of the {len(words):,} tokens in {path}, such as {example}."
    if 2 * len(lacking) > len(words):
        raise UserError(
            f"{problem} Train it on text in their case, with the recogniser's data.subwords=bpe.model"
        )
    if lacking:
        warn(f"{problem} They are scored as unknown words.")
    return tokens, ids
