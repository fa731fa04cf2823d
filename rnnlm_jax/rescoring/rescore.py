"""`rescore`: from a decoder's output to a list with more features, and its best translations."""

import logging
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rnnlm_jax.errors import UserError, require
from rnnlm_jax.files import PathLike, replacing, result_folder, write_result, write_text
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.references import read_references, warn_of_mismatch
from rnnlm_jax.rescoring.config import DecoderOutput, SearchConfig
from rnnlm_jax.rescoring.hypothesis import BARE_STYLE
from rnnlm_jax.rescoring.lines import Lines
from rnnlm_jax.rescoring.lm_features import FeatureAdder
from rnnlm_jax.rescoring.nbest import NBEST_FILE, list_files, unlabelled_names
from rnnlm_jax.rescoring.ranking import Choices, oracle_bleu, warn_of_other_ranking
from rnnlm_jax.rescoring.sources import Source, chunks
from rnnlm_jax.rescoring.thot_lists import write_thot_list
from rnnlm_jax.rescoring.weights import FeatureCensus, Weights, read_weights

log = logging.getLogger(__name__)

BEST_FILE, FIRST_FILE = "best.txt", "first.txt"


@dataclass(frozen=True)
class RescoreResult:
    """The fields are as in result.json. Those of BLEU are None without references."""

    folder: Path
    sentences: int
    hypotheses: int
    features_added: list[str]
    changed: int
    bleu_before: float | None = None
    bleu: float | None = None
    bleu_oracle: float | None = None
    signature: str | None = None


def rescore(
    output: DecoderOutput,
    out: PathLike | None = None,
    *,
    lms: Sequence[PathLike] = (),
    weights: PathLike | None = None,
    refs: Sequence[PathLike] | None = None,
    options: MetricOptions | None = None,
    write_graphs: bool = False,
    search: SearchConfig | None = None,
) -> RescoreResult:
    """Add a feature for each model in `lms`, and the length, and rank by `weights` or else as before.

    With `search`, the models score whole graphs, and the lists are drawn afterwards.
    Writes nbest.txt, best.txt, first.txt and result.json into `out` (default: a new folder under outputs/).
    """
    source, options = Source(output), options or MetricOptions()
    options.check()
    require(not write_graphs or output.graphs is not None, "write_graphs", "true", "left out without graphs=")
    if search is not None:
        search.check()
        if not (output.graphs and lms and weights) or output.subwords != "none":
            raise UserError("whole_graph=true needs graphs=, lm= and weights=, and takes no subwords=.")
    given = None if weights is None else read_weights(weights, output.encoding)
    references = None if refs is None else read_references(refs, output.encoding)
    earlier_names = unlabelled_names(list_files(output.nbest[0])[0]) if output.nbest else []
    adder, census, first, best = FeatureAdder(lms), FeatureCensus(), Choices(), Choices()
    ids, texts = array("q"), []
    folder, ranking = result_folder(out, "rescore"), given or Weights()
    for_thot: defaultdict[int, list[list[float]]] = defaultdict(list)
    if len(output.nbest) > 1 and ranking.total:
        log.warning("Totals from different rounds may not compare. To rank by the features, give weights=.")

    if output.graphs is None:
        hypotheses = source.lists()
    else:
        from rnnlm_jax.rescoring import drawing  # Graphs need Numba, which is slow to import.

        graphs = drawing.graphs_folder(folder) if write_graphs else None
        if search is None:
            hypotheses = drawing.drawn(source, given, first, graphs)
        else:
            hypotheses = drawing.searched(source, ranking, first, graphs, adder, search)
    with replacing(folder / NBEST_FILE) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as sink:
        for chunk in chunks(hypotheses):
            adder.add_to(chunk)
            census.count(chunk)
            census.check_widths(ranking)
            for hypothesis in chunk:
                first.offer(hypothesis, hypothesis.total)
                best.offer(hypothesis, score := ranking.score(hypothesis))
                ids.append(hypothesis.sentence)
                if references is not None:
                    texts.append(hypothesis.text)
                sink.write(hypothesis.line(None if given is None else score))
                if source.reader.thot_files and len(output.nbest) == 1:
                    for_thot[hypothesis.sentence].append(
                        [score, *(hypothesis.features[n][0] for n in adder.names)]
                    )
        present = source.sentences(need_all=references is not None)
        census.check(ranking)
        if refs is not None and references is not None:
            references = source.own_references(refs, references)
    adder.warn_of_unknown_words()
    for sentence, rows in for_thot.items():
        file = source.reader.thot_files[sentence]
        write_thot_list(Lines(file, output.encoding), folder / "thot" / file.name, adder.names, rows, given)
    for name, choices in ((FIRST_FILE, first), (BEST_FILE, best)):
        write_text(folder / name, "".join(text + "\n" for text in choices.texts()))
    if len(output.nbest) <= 1:
        warn_of_other_ranking(ranking, first.totals(), best.totals())
    changed = sum(map(str.__ne__, first.texts(), best.texts()))
    result = RescoreResult(folder, len(present), len(ids), adder.names, changed)
    if references is not None:
        from rnnlm_jax.metrics.measures import Measures  # sacreBLEU is slow to import.

        warn_of_mismatch(best.texts(), references[0], options)
        measure = Measures(references, options).fast_bleu()
        before, after = (measure.statistics(np.arange(len(present)), each.texts()) for each in (first, best))
        scores = [float(measure.score(rows.sum(axis=0))) for rows in (before, after)]
        sentences = np.array(ids) - present[0]
        oracle = oracle_bleu(
            sentences, measure.statistics(sentences, texts), before if scores[0] > scores[1] else after
        )
        result = replace(
            result, bleu_before=scores[0], bleu=scores[1], bleu_oracle=oracle, signature=measure.signature
        )
    fields = {name: value for name, value in vars(result).items() if name != "folder" and value is not None}
    if hypothesis.style == BARE_STYLE:
        fields["unlabelled_features"] = earlier_names + adder.names
    write_result(folder, fields)
    return result
