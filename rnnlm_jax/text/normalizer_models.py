"""A normalizer's truecaser and subwords: learning them, and keeping them in a model's folder."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import replacing, user_path
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.corpus import load_corpus
from rnnlm_jax.text.moses import Truecaser, train_truecaser
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.reading import UNKNOWN, read_lines
from rnnlm_jax.text.subwords import (
    BpeCodes,
    SentencePieces,
    Subwords,
    as_codes,
    stored_subwords,
    train_subwords,
)
from rnnlm_jax.text.text_files import TextFiles
from rnnlm_jax.text.vocabulary import END_ID

log = logging.getLogger(__name__)

SUBWORDS_FILE, TRUECASER_FILE = NORMALIZER_FILES = "subwords.model", "truecase.model"
_DESCRIBED = ("lowercase", "tokenize", "language", "canonical")


def learn_normalizer(data: DataConfig, train: TextFiles) -> Normalizer:
    """The normalizer that `data` asks for. What is not given as a file is learned from `train`."""
    normalizer = data.normalizer()
    if data.truecaser is not None:
        normalizer = replace(normalizer, truecaser=read_truecaser(data.truecaser))
    elif data.truecases:
        corpus = load_corpus(train, normalizer)
        types = np.array(corpus.types, object)
        sentences = (
            types[ids[:-1]].tolist()
            for block in corpus.blocks()
            for ids in np.split(block, np.flatnonzero(block == END_ID)[:-1] + 1)
        )
        normalizer = replace(normalizer, truecaser=train_truecaser(sentences))
    if data.subword_count is not None:
        corpus = load_corpus(train, normalizer)
        counts = zip(corpus.types[1:], corpus.counts()[1:].tolist(), strict=True)
        log.info(f"Learning {data.subword_count:,} subwords")
        # Sorted, so that the order of the lines does not matter.
        words = sorted(pair for pair in counts if pair[0] != UNKNOWN)
        return replace(normalizer, subwords=train_subwords(words, data.subword_count))
    return (
        normalizer
        if data.subwords is None
        else replace(normalizer, subwords=read_subwords(str(data.subwords)))
    )


def read_subwords(path: str) -> Subwords:
    file = _given_file("data.subwords", path, SUBWORDS_FILE)
    try:
        # A protocol buffer has control characters from its first bytes on.
        if re.search(rb"[\x00-\x08\x0e-\x1f]", (content := file.read_bytes())[:100]):
            return SentencePieces(content)
        return BpeCodes(as_codes(read_lines(file)))
    except ValueError as error:
        raise UserError(
            f"data.subwords={path} cannot be used: {error}. Give a .model file that spm_train wrote with its "
            "usual handling of spaces, the codes of subword-nmt, or a number of subwords to learn."
        ) from error


def read_truecaser(path: str) -> Truecaser:
    file = _given_file("data.truecaser", path, TRUECASER_FILE)
    truecaser = Truecaser("".join(" ".join(line.split()) + "\n" for line in read_lines(file) if line.strip()))
    try:
        truecaser.truecase([])
    except (ValueError, AttributeError) as error:
        raise UserError(
            f"data.truecaser={path} is no truecasing model. Give one of Moses's, with lines such as: "
            "the (90/100) The (10)"
        ) from error
    return truecaser


def _given_file(key: str, path: str, name: str) -> Path:
    file = user_path(path) / name if user_path(path).is_dir() else user_path(path)
    if not file.is_file():
        raise UserError(f"{key}={path}: there is no file {file.absolute()}. Check the path.")
    return file


def packed_normalizer(normalizer: Normalizer) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Its description, and by file name the contents of its models."""
    contents = {}
    if normalizer.subwords:
        contents[SUBWORDS_FILE] = normalizer.subwords.proto
    if normalizer.truecaser:
        contents[TRUECASER_FILE] = normalizer.truecaser.model.encode()
    return {key: getattr(normalizer, key) for key in _DESCRIBED} | {"models": list(contents)}, contents


def unpacked_normalizer(described: dict[str, Any], content_of: Callable[[str], bytes]) -> Normalizer:
    normalizer = Normalizer(**{key: described[key] for key in _DESCRIBED})
    if SUBWORDS_FILE in described["models"]:
        normalizer = replace(normalizer, subwords=stored_subwords(content_of(SUBWORDS_FILE)))
    if TRUECASER_FILE in described["models"]:
        normalizer = replace(normalizer, truecaser=Truecaser(content_of(TRUECASER_FILE).decode()))
    return normalizer


def save_normalizer(normalizer: Normalizer, folder: Path) -> dict[str, Any]:
    """Write any models into `folder`. Returns the description that `load_normalizer` takes."""
    described, contents = packed_normalizer(normalizer)
    for name, content in contents.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
    return described


def load_normalizer(described: dict[str, Any], folder: Path) -> Normalizer:
    return unpacked_normalizer(described, lambda name: (folder / name).read_bytes())
