"""`export`: a model as a file for other toolkits, in ARPA's format or in that of Mikolov's rnnlm."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.output import OutputFolder, keeping_model_file
from rnnlm_jax.core.type_checks import type_checked
from rnnlm_jax.core.warning_log import recording_warnings, warn
from rnnlm_jax.lm.perplexity import Perplexity, as_counted
from rnnlm_jax.lm.protocols import LanguageModel
from rnnlm_jax.lm.suitability import normalizer_for_text
from rnnlm_jax.models.loading import ModelSource, as_model, name_of, path_of
from rnnlm_jax.models.scoring import scored_blocks
from rnnlm_jax.text.coverage import TextOptions, require_known
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.reading import END, empty_text_error, read_lines
from rnnlm_jax.text.sources import Text, as_file

if TYPE_CHECKING:
    from rnnlm_jax.models.back_off import BackOffConfig


# By format, the file in `out`.
MODEL_FILES = {"rnnlm": "model.rnnlm", "arpa": "model.arpa"}


@type_checked
@recording_warnings()
def export(
    lm: ModelSource,
    out: PathLike | None = None,
    *,
    file: PathLike | None = None,
    binary: bool = False,
    format: str | None = None,
    prune: float | None = None,
    max_ngrams: int | None = None,
    order: int | None = None,
    sample_words: int | None = None,
    seed: int | None = None,
    text: Text | None = None,
    encoding: str = "utf-8",
    lm_encoding: str = "utf-8",
    options: TextOptions | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a model as an ARPA file, or a network as a model file for Mikolov's rnnlm.

    For ARPA, a mixture is merged into one back-off model, and a network is approximated by the n-grams of
    text that it generates. The arguments from `prune` on are for ARPA only.

    Args:
        lm: A model or its path: for `arpa` any but a bidirectional one, and for `rnnlm` a network that rnnlm
            can hold (see docs/from-rnnlm.md).
        out: The folder for result.json. By default, a temporary one.
        file: The file to write. By default, model.rnnlm or model.arpa in `out`.
        binary: Write rnnlm's binary format, in place of text.
        format: `rnnlm` or `arpa`. By default, `arpa` if `file` is named .arpa or .lm, and else `rnnlm`.
        prune: Drop each n-gram whose loss raises the perplexity by less than this share, such as 1e-7.
        max_ngrams: In place of `prune`, prune until at most so many n-grams are left, of all orders together.
        order: The order of the n-grams that approximate a network. By default, 4.
        sample_words: How many words to draw from a network. By default, 5,000 for each word of its
            vocabulary, and at most 10 million.
        seed: The seed for that. By default, 1.
        text: A file or a list of sentences. result.json gets its perplexity under `lm` and under the export.
        encoding: That text's encoding.
        lm_encoding: The encoding of `lm`, if it is an ARPA file. What is written is UTF-8.
        options: What to do with a `text` that does not suit the model.
        overwrite: Replace another model in `file`.

    Returns:
        The model file's path.

    Example:
        >>> path = rnnlm_jax.export("my-run", "exported")
        >>> path.name, path.read_text().splitlines()[0]
        ('model.rnnlm', 'version: 10')
        >>> path = rnnlm_jax.export("my-ngram", file="small.arpa", format="arpa", max_ngrams=30)
        >>> path.read_text().splitlines()[1]
        'ngram 1=14'
    """
    format = format_for(format, file)
    require(format in MODEL_FILES, "format", format, " or ".join(MODEL_FILES))
    shaping: dict[str, Any] = {"prune": prune, "max_ngrams": max_ngrams, "order": order}
    shaping |= {"sample_words": sample_words, "seed": seed}
    if format == "rnnlm":
        for key, value in (shaping | {"text": text}).items():
            require(value is None, key, value, "left out, or given with format=arpa")
        return _export_rnnlm(lm, out, file, binary, overwrite)
    from rnnlm_jax.models.back_off import BackOffConfig  # Numba is slow to import.

    require(not binary, "binary", "true", "left out with format=arpa: KenLM's build_binary converts the file")
    text = as_file(text, "text", encoding)
    return _export_arpa(
        lm,
        out,
        file,
        BackOffConfig(**shaping),
        text,
        encoding,
        lm_encoding,
        options or TextOptions(),
        overwrite,
    )


def format_for(format: str | None, file: PathLike | None) -> str:
    """The `format` if it is given, and else the one that the `file`'s name says."""
    is_arpa = re.search(r"\.(arpa|lm)(\.(gz|xz|bz2|zst))?$", str(file), re.IGNORECASE)
    return format or ("arpa" if is_arpa else "rnnlm")


def _export_rnnlm(
    lm: ModelSource, out: PathLike | None, file: PathLike | None, binary: bool, overwrite: bool
) -> Path:
    # JAX takes seconds to import.
    from rnnlm_jax.neural.model import NeuralModel
    from rnnlm_jax.neural.storage.rnnlm_conversion import as_rnnlm
    from rnnlm_jax.neural.storage.rnnlm_file import is_rnnlm_file, write_file

    model = as_model(lm)
    if not isinstance(model, NeuralModel):
        raise UserError(
            f"{name_of(lm)} is not one network, so rnnlm cannot hold it. Add format=arpa, or give a run "
            "folder of rnnlm-train."
        )
    stored = as_rnnlm(model, name_of(lm), binary=int(binary))
    name = MODEL_FILES["rnnlm"]
    with OutputFolder(out, "export", [name] if file is None else [], [path_of(lm)]) as folder:
        if file is None:
            path = folder.path / name
            write_file(folder.staged(name), stored)
        else:
            path = folder.named_file(file, "file", "rnnlm model", is_rnnlm_file)
            with keeping_model_file(path, "file", overwrite) as target:
                write_file(target, stored)
        folder.commit(
            {"file": str(path), "format": "rnnlm", "binary": binary, "hidden": len(stored.activation)}
        )
    return path


def _export_arpa(
    lm: ModelSource,
    out: PathLike | None,
    file: PathLike | None,
    config: "BackOffConfig",
    text: PathLike | None,
    encoding: str,
    lm_encoding: str,
    options: TextOptions,
    overwrite: bool,
) -> Path:
    from rnnlm_jax.models.back_off import as_back_off, models_within
    from rnnlm_jax.ngram.arpa.parsing import is_arpa_file
    from rnnlm_jax.ngram.arpa.writing import write_arpa

    config.check()
    model = as_model(lm, lm_encoding)
    name = MODEL_FILES["arpa"]
    inputs = [text, *(within.path for within in models_within(model))]
    folder = OutputFolder(out, "export", [name] if file is None else [], inputs)
    path = folder.path / name if file is None else folder.named_file(file, "file", "ARPA file", is_arpa_file)
    # Read once, since it may be a pipe, and before the long work, since it may be bad.
    sentences = [] if text is None else _read_sentences(model, text, encoding, options)
    if model.normalizer != Normalizer():
        warn(f"An ARPA file cannot record {model.normalizer}: prepare text for it first.")
    with folder:
        exported, threshold, sampled_words = as_back_off(model, config)
        fields: dict[str, Any] = {"file": str(path), "format": "arpa", "ngrams": exported.trie.sizes}
        fields |= {"prune": threshold, "sampled_words": sampled_words}
        if sentences:
            fields |= {
                "original": _perplexity(model, sentences),
                "exported": _perplexity(exported, sentences),
            }
        with keeping_model_file(folder.staged(name) if file is None else path, "file", overwrite) as target:
            write_arpa(exported, target)
        folder.commit(fields)
    return path


def _read_sentences(
    model: LanguageModel, text: PathLike, encoding: str, options: TextOptions
) -> list[list[str]]:
    lines = list(read_lines(text, encoding))
    normalizer = normalizer_for_text(model, text, lines, options)
    if not (sentences := list(filter(None, normalizer.running_text(lines, str(text))))):
        raise empty_text_error(text)
    unknown = sum(word not in model.vocabulary for words in sentences for word in words)
    require_known(text, unknown, sum(map(len, sentences)), options.max_oov)
    return [[*words, END] for words in sentences]


def _perplexity(model: LanguageModel, sentences: list[list[str]]) -> dict[str, float]:
    totals = Perplexity()
    for _, ids, log10_probs in scored_blocks(model, sentences):
        totals = totals.plus(as_counted(model, ids), log10_probs)
    return totals.as_dict()
