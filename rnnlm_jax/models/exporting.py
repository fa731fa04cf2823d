"""`export`: a model as one file, for other toolkits or for passing on."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, replacing, user_path, write_lines
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.lm.pair_models import PairModel
from rnnlm_jax.lm.perplexity import Perplexity, as_counted
from rnnlm_jax.lm.protocols import LanguageModel
from rnnlm_jax.lm.suitability import normalizer_for_text
from rnnlm_jax.models.config import MODEL_FILES, ExportArguments
from rnnlm_jax.models.loading import as_model, name_of, open_scorer, path_of
from rnnlm_jax.models.mixture import models_within
from rnnlm_jax.models.onnx_file import is_onnx_file, onnx_of
from rnnlm_jax.models.pretrained import names_pretrained
from rnnlm_jax.models.safetensors_file import is_safetensors, write_safetensors
from rnnlm_jax.models.scoring import scored_blocks
from rnnlm_jax.store.named_files import keeping_model_file
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.coverage import TextOptions, require_known
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.reading import END, empty_text_error
from rnnlm_jax.text.text_files import TextFiles

TOKENS_FILE = "tokens.txt"


@takes(ExportArguments)
def export(arguments: ExportArguments) -> Path:
    """Write a model as an ARPA or a safetensors file, or a network for ONNX Runtime or Mikolov's rnnlm.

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
    by_format = {"arpa": _export_arpa, "rnnlm": _export_rnnlm, "onnx": _export_onnx}
    return by_format.get(str(arguments.format), _export_safetensors)(arguments)


class _Output:
    """The folder of results and the model's file, which are checked before any work."""

    def __init__(
        self,
        arguments: ExportArguments,
        kind: str,
        is_of_kind: Callable[[Path], bool],
        inputs: Iterable[PathLike | None],
        further: Sequence[str] = (),
    ) -> None:
        self._arguments, file = arguments, arguments.file
        self._name = MODEL_FILES[str(arguments.format)]
        self.folder = OutputFolder(
            arguments.out, "export", [self._name] * (file is None) + [*further], inputs
        )
        self.path = self.folder.path / self._name
        if file is not None:
            self.path = self.folder.named_file(file, "file", kind, is_of_kind)

    def commit(self, write: Callable[[Path], object], fields: dict[str, Any]) -> Path:
        """Call this with the folder locked."""
        arguments = self._arguments
        path = self.folder.staged(self._name) if arguments.file is None else self.path
        with keeping_model_file(path, "file", arguments.overwrite) as target:
            write(target)
        self.folder.commit({"file": str(self.path), "format": arguments.format} | fields)
        return self.path


def _export_rnnlm(arguments: ExportArguments) -> Path:
    # JAX takes seconds to import.
    from rnnlm_jax.neural.model import NeuralModel
    from rnnlm_jax.neural.storage.rnnlm_conversion import as_rnnlm
    from rnnlm_jax.neural.storage.rnnlm_file import is_rnnlm_file, write_file

    if not isinstance(model := as_model(lm := arguments.lm), NeuralModel):
        raise UserError(
            f"{name_of(lm)} is not one network, so rnnlm cannot hold it. Add format=arpa, or give a run "
            "folder of rnnlm-train."
        )
    stored = as_rnnlm(model, name_of(lm), binary=int(arguments.binary))
    output = _Output(arguments, "rnnlm model", is_rnnlm_file, [path_of(lm)])
    with output.folder:
        fields = {"binary": arguments.binary, "hidden": len(stored.activation)}
        return output.commit(lambda target: write_file(target, stored), fields)


def _export_safetensors(arguments: ExportArguments) -> Path:
    model: Any = arguments.lm
    if isinstance(model, str | os.PathLike) and not names_pretrained(model):
        model = open_scorer(user_path(model), encoding=arguments.lm_encoding)
    model = model if isinstance(model, PairModel) else as_model(model)
    output = _Output(
        arguments, "safetensors file", is_safetensors, [one.path for one in models_within(model)]
    )
    with output.folder:
        return output.commit(partial(write_safetensors, model), {})


def _export_onnx(arguments: ExportArguments) -> Path:
    model, tokens_file = as_model(arguments.lm, arguments.lm_encoding), arguments.tokens
    output = _Output(
        arguments, "ONNX file", is_onnx_file, [model.path, tokens_file], [TOKENS_FILE] * (tokens_file is None)
    )
    content, tokens = onnx_of(model, name_of(arguments.lm), tokens_file, arguments.streaming)

    def write(target: Path) -> None:
        with replacing(target) as scratch:
            scratch.write_bytes(content)

    with output.folder:
        if tokens_file is None:
            write_lines(
                output.folder.staged(TOKENS_FILE), (f"{token} {at}" for at, token in enumerate(tokens))
            )
        return output.commit(write, {"streaming": arguments.streaming, "vocabulary_size": len(tokens)})


def _export_arpa(arguments: ExportArguments) -> Path:
    # Numba is slow to import.
    from rnnlm_jax.models.back_off import as_back_off
    from rnnlm_jax.ngram.arpa.parsing import is_arpa_file
    from rnnlm_jax.ngram.arpa.writing import write_arpa
    from rnnlm_jax.ngram.recasing import recased

    options, case = arguments.options, arguments.case
    text = None if arguments.text is None else options.text(arguments.text, "text", arguments.encoding)
    model = as_model(arguments.lm, arguments.lm_encoding)
    inputs = [*(text.files if text else ()), *(within.path for within in models_within(model))]
    output = _Output(arguments, "ARPA file", is_arpa_file, inputs)
    # Read once, since it may be a pipe, and before the long work, since it may be bad.
    sentences = [] if text is None else _read_sentences(model, text, options)
    if model.normalizer not in (Normalizer(), Normalizer(lowercase=bool(case))):
        warn(f"An ARPA file cannot record {model.normalizer}: prepare text for it first.")
    with output.folder:
        exported, threshold, sampled_words = as_back_off(model, arguments)
        fields: dict[str, Any] = {
            "ngrams": exported.trie.sizes,
            "prune": threshold,
            "sampled_words": sampled_words,
        }
        if sentences:
            in_its_case = [recased(words, case) for words in sentences] if case else sentences
            fields |= {
                "original": _perplexity(model, sentences),
                "exported": _perplexity(exported, in_its_case),
            }
        return output.commit(partial(write_arpa, exported), fields)


def _read_sentences(model: LanguageModel, files: TextFiles, options: TextOptions) -> list[list[str]]:
    text, lines = files.name, list(files.lines())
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
