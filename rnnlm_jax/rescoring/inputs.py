"""Opening what `rescore` and `tune` both read: the hypotheses, any weights, and any references."""

from typing import NamedTuple

from rnnlm_jax.core.files import PathLike
from rnnlm_jax.hypotheses.reader import HypothesisReader
from rnnlm_jax.hypotheses.weights import FeatureWeights, read_weights, weights_file
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.references import References, read_references
from rnnlm_jax.models.loading import path_of
from rnnlm_jax.rescoring.config import RescoreArguments, TuneArguments
from rnnlm_jax.text.sources import as_file, as_files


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
    if (path := as_file(arguments.source, "source", output.encoding)) is not None:
        files.append(path)
        source_text = read_references(
            [path], output.encoding, MetricOptions(keyed=options.keyed, verbatim=verbatim)
        )
        output = output.rereadable()
    reader = HypothesisReader(output, weights, verbatim, source_text)
    references = None
    if arguments.refs is not None:
        files += (ref_files := as_files(arguments.refs, "refs", options.refs_encoding or output.encoding))
        reader.expect(references := read_references(ref_files, output.encoding, options))
    return Inputs(reader, weights, references, [*reader.files(), *files])
