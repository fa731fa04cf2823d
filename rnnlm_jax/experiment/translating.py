"""`translate`: a file of new text through a finished experiment's system."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rnnlm_jax.errors import UserError
from rnnlm_jax.experiment.stages import Facts
from rnnlm_jax.experiment.translator import LoadedSystem
from rnnlm_jax.files import PathLike, replacing, result_folder, write_result, write_text
from rnnlm_jax.lm.scoring import DYNAMIC_RATE
from rnnlm_jax.metrics.measures import Measures
from rnnlm_jax.metrics.references import same_length
from rnnlm_jax.metrics.significance import p_value, resampled_scores
from rnnlm_jax.text.parallel import read_tags, require_short
from rnnlm_jax.text.reading import empty_text_error
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.config import IN_SEARCH_BEAM, IN_SEARCH_HISTORY

BEST_FILE, NBEST_FILE, STATIC_FILE, GRAPHS_FOLDER = "best.txt", "nbest.txt", "static.txt", "graphs"
_BLOCK_SENTENCES = 1000


@dataclass(frozen=True)
class TranslateResult:
    """`system` names the experiment's row, and `best` is the file. The figures come with corrections."""

    folder: Path
    sentences: int
    system: str
    best: Path
    bleu: float | None = None
    bleu_static: float | None = None
    p_value: float | None = None


def translate(
    system: PathLike,
    text: PathLike,
    out: PathLike | None = None,
    *,
    lm: PathLike | None = None,
    beam: int = IN_SEARCH_BEAM,
    history: int | None = IN_SEARCH_HISTORY,
    corrections: PathLike | None = None,
    dynamic_rate: float = DYNAMIC_RATE,
    tags: PathLike | None = None,
    write_graphs: bool = False,
    encoding: str = "utf-8",
) -> TranslateResult:
    """Translate each line of the file `text`, into the folder `out` (default: a new one under outputs/).

    See `Translator` for `lm`, which learns each line of any `corrections` once it has translated the text's.
    """
    translator = LoadedSystem(system, lm, beam, history, dynamic_rate)
    config, weights = translator.config, translator.weights

    def read(path: PathLike) -> Sentences:
        if not len(lines := Sentences.of(config.data.normalizer().read(path, encoding))):
            raise empty_text_error(path)
        require_short(lines, path)
        return lines

    source, corrected = read(text), []
    translator.check_tags(tags is not None)
    tagged = None if tags is None else read_tags(tags, source, encoding)
    if corrections is not None:
        files = [list(lines.texts()) for lines in (source, read(corrections))]
        corrected = same_length([text, corrections], files)[1]
        corrected += [""] * (len(source) - len(corrected))
        translator.start_learning()
    folder = _prepared_folder(out, [path for path in (text, tags, corrections) if path], write_graphs)

    def blocks(size: int) -> Iterator[tuple[int, Sentences, Sentences | None]]:
        for first in range(0, len(source), size):
            own = slice(first, first + size)
            yield first, source.select(own).compacted(), tagged and tagged.select(own)

    static: list[str] = []
    for _, block, own_tags in blocks(_BLOCK_SENTENCES) if corrected else ():
        static += translator.lists(block, own_tags).best(weights).texts()
    best: list[str] = []
    with (
        replacing(folder / NBEST_FILE) as scratch,
        scratch.open("w", encoding="utf-8", newline="\n") as nbest,
    ):
        for first, block, own_tags in blocks(1 if corrected else _BLOCK_SENTENCES):
            lists = translator.lists(block, own_tags, folder / GRAPHS_FOLDER if write_graphs else None, first)
            best += lists.best(weights).texts()
            nbest.writelines(lists.lines(weights, first))
            if corrected:
                translator.learn(corrected[first])
    write_text(folder / BEST_FILE, "".join(f"{line}\n" for line in best))
    figures: Facts = {}
    if corrected:
        write_text(folder / STATIC_FILE, "".join(f"{line}\n" for line in static))
        figures = _gain(Measures([corrected], config.metrics), best, static, config.seed)
    write_result(folder, {"sentences": len(source), "system": translator.name} | figures)
    return TranslateResult(folder, len(source), translator.name, folder / BEST_FILE, **figures)


def _prepared_folder(out: PathLike | None, inputs: list[PathLike], write_graphs: bool) -> Path:
    folder = result_folder(out, "translate")
    for given in inputs:
        written = (folder / name for name in (BEST_FILE, NBEST_FILE, STATIC_FILE))
        if any(path.exists() and path.samefile(Path(given).expanduser()) for path in written):
            raise UserError(f"{given} would be replaced by a translation. Give another out=.")
    (folder / STATIC_FILE).unlink(missing_ok=True)
    if write_graphs:
        (folder / GRAPHS_FOLDER).mkdir(exist_ok=True)
        for earlier in (folder / GRAPHS_FOLDER).glob("[0-9]*.wg"):
            earlier.unlink()
    return folder


def _gain(measures: Measures, learned: list[str], static: list[str], seed: int) -> Facts:
    measure = measures.fast_bleu()
    both = [measure.statistics(np.arange(len(lines)), lines) for lines in (learned, static)]
    after, before = (float(measure.score(rows.sum(axis=0))) for rows in both)
    differences = np.subtract(*(resampled_scores(measure, rows, seed) for rows in both))
    return {"bleu": after, "bleu_static": before, "p_value": p_value(after - before, differences)}
