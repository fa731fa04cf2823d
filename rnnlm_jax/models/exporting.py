"""`export`: a model as a file for other toolkits, in ARPA's format or in that of Mikolov's rnnlm."""

from pathlib import Path
from typing import Any

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.lm.perplexity import Perplexity, as_counted
from rnnlm_jax.lm.protocols import LanguageModel
from rnnlm_jax.lm.suitability import normalizer_for_text
from rnnlm_jax.models.config import MODEL_FILES, ExportArguments
from rnnlm_jax.models.loading import as_model, name_of, path_of
from rnnlm_jax.models.scoring import scored_blocks
from rnnlm_jax.store.named_files import keeping_model_file
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.coverage import TextOptions, require_known
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.reading import END, empty_text_error, read_lines
from rnnlm_jax.text.sources import as_file


@takes(ExportArguments)
def export(arguments: ExportArguments) -> Path:
    """Write a model as an ARPA file, or a network as a model file for Mikolov's rnnlm.

    For ARPA, a mixture is merged into one back-off model, and a network is approximated by the n-grams of
    text that it generates.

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
    return _export_arpa(arguments) if arguments.format == "arpa" else _export_rnnlm(arguments)


def _export_rnnlm(arguments: ExportArguments) -> Path:
    lm, file = arguments.lm, arguments.file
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
    stored = as_rnnlm(model, name_of(lm), binary=int(arguments.binary))
    name = MODEL_FILES["rnnlm"]
    with OutputFolder(arguments.out, "export", [name] if file is None else [], [path_of(lm)]) as folder:
        if file is None:
            path = folder.path / name
            write_file(folder.staged(name), stored)
        else:
            path = folder.named_file(file, "file", "rnnlm model", is_rnnlm_file)
            with keeping_model_file(path, "file", arguments.overwrite) as target:
                write_file(target, stored)
        folder.commit(
            {
                "file": str(path),
                "format": "rnnlm",
                "binary": arguments.binary,
                "hidden": len(stored.activation),
            }
        )
    return path


def _export_arpa(arguments: ExportArguments) -> Path:
    # Numba is slow to import.
    from rnnlm_jax.models.back_off import as_back_off, models_within
    from rnnlm_jax.ngram.arpa.parsing import is_arpa_file
    from rnnlm_jax.ngram.arpa.writing import write_arpa

    file, text = arguments.file, as_file(arguments.text, "text", arguments.encoding)
    model = as_model(arguments.lm, arguments.lm_encoding)
    name = MODEL_FILES["arpa"]
    inputs = [text, *(within.path for within in models_within(model))]
    folder = OutputFolder(arguments.out, "export", [name] if file is None else [], inputs)
    path = folder.path / name if file is None else folder.named_file(file, "file", "ARPA file", is_arpa_file)
    # Read once, since it may be a pipe, and before the long work, since it may be bad.
    sentences = [] if text is None else _read_sentences(model, text, arguments.encoding, arguments.options)
    if model.normalizer != Normalizer():
        warn(f"An ARPA file cannot record {model.normalizer}: prepare text for it first.")
    with folder:
        exported, threshold, sampled_words = as_back_off(model, arguments)
        fields: dict[str, Any] = {"file": str(path), "format": "arpa", "ngrams": exported.trie.sizes}
        fields |= {"prune": threshold, "sampled_words": sampled_words}
        if sentences:
            fields |= {
                "original": _perplexity(model, sentences),
                "exported": _perplexity(exported, sentences),
            }
        with keeping_model_file(
            folder.staged(name) if file is None else path, "file", arguments.overwrite
        ) as target:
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
