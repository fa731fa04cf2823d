"""Opening what `rescore` and `tune` both read: the hypotheses, any weights, and any references."""

from dataclasses import replace
from typing import NamedTuple

from rnnlm_jax.core.files import PathLike
from rnnlm_jax.hypotheses.reader import HypothesisReader
from rnnlm_jax.hypotheses.weights import FeatureWeights, read_weights, weights_file
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.references import References, read_references
from rnnlm_jax.models.loading import path_of
from rnnlm_jax.rescoring.config import RescoreArguments, TuneArguments
from rnnlm_jax.text.sources import as_file
from rnnlm_jax.text.text_files import SOURCE_KEYS


class Inputs(NamedTuple):
    reader: HypothesisReader
    weights: FeatureWeights | None
    references: References | None
    files: list[PathLike | None]  # which the results may not replace


def open_inputs(
    arguments: RescoreArguments | TuneArguments, default_weights: FeatureWeights | None = None
) -> Inputs:
    output, options = arguments.output.with_files(), arguments.options
    files: list[PathLike | None] = list(map(path_of, arguments.lms))
    weights = default_weights
    if (path := as_file(arguments.weights, "weights", output.encoding)) is not None:
        weights = read_weights(path, output.encoding)
        files.append(weights_file(path))
    verbatim, source_text = arguments.text_options.verbatim, None
    if arguments.source is not None:
        reading = MetricOptions(keyed=options.keyed, verbatim=verbatim)
        source = reading.text(
            arguments.source, "source", output.encoding, arguments.text_options.source_field
        )
        files += source.files
        source_text = read_references([replace(source, keys=SOURCE_KEYS)], reading)
        output = output.rereadable()
    reader = HypothesisReader(output, weights, verbatim, source_text)
    references = None
    if arguments.refs is not None:
        texts = options.references(arguments.refs, output.encoding, arguments.text_options.field)
        files += (file for text in texts for file in text.files)
        reader.expect(references := read_references(texts, options))
    return Inputs(reader, weights, references, [*reader.files(), *files])
