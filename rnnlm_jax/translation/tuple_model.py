"""The tuple translator: an n-gram model of tuples, on a source that patterns may reorder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from rnnlm_jax.core.files import reading
from rnnlm_jax.hypotheses.weights import FeatureWeights
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.text.clustering import learn_class_labels
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.vocabulary import END_ID
from rnnlm_jax.translation.config import TupleConfig
from rnnlm_jax.translation.links import Links
from rnnlm_jax.translation.options import LM, UNKNOWN_PENALTY, WORD_PENALTY, Ngrams, Options, find_matches
from rnnlm_jax.translation.phrase_table import PhraseTable
from rnnlm_jax.translation.reordering import learn_patterns, pattern_arcs_for
from rnnlm_jax.translation.tuples import cut_tuples, tuple_names, tuple_table

TUPLE_LM, LEXICON = "TupleLM0", "Lexicon0"
START_WEIGHTS = FeatureWeights(
    0.0, {LEXICON: [0.2] * 2, WORD_PENALTY: [-1.0], UNKNOWN_PENALTY: [1.0], TUPLE_LM: [0.5], LM: [0.3]}
)
_PATTERNS_FOLDER, _CLASSES_FILE = "patterns", "classes.npy"


@dataclass(frozen=True, eq=False)
class TupleModel:
    table: PhraseTable
    patterns: PhraseTable
    # The tag of each source word of the table, and then of any other word. It is empty if users give tags.
    classes: np.ndarray

    def save(self, folder: Path) -> None:
        self.table.save(folder)
        self.patterns.save(folder / _PATTERNS_FOLDER)
        np.save(folder / _CLASSES_FILE, self.classes)

    @staticmethod
    def load(folder: Path) -> "TupleModel":
        with reading(folder / _CLASSES_FILE):
            classes = np.load(folder / _CLASSES_FILE)
        return TupleModel(PhraseTable.load(folder), PhraseTable.load(folder / _PATTERNS_FOLDER), classes)

    def options(
        self, text: Sentences, tags: Sentences | None, tuple_lm: NgramModel, lm: NgramModel, max_options: int
    ) -> Options:
        if tags is None:
            tags = Sentences(
                self.patterns.source.types, self.classes[self.table.source.numbered(text)], text.bounds
            )
        matches = find_matches(text, self.table, max_options)
        tuples = Sentences.of([name] for name in tuple_names(matches.pairs))
        return Options(
            text=text,
            matches=matches,
            start_weights=START_WEIGHTS,
            features={LEXICON: matches.rows_of(self.table.scores)[:, :2]} | matches.penalties(),
            ngrams={TUPLE_LM: Ngrams.of(tuple_lm, tuples), LM: Ngrams.of(lm, matches.pairs.target)},
            reordering=np.zeros((len(tuples), 6)),
            # A jump can span two of the longest patterns. The types are its positions and `</s>`.
            distortion_limit=2 * len(self.patterns.target.types) - 2,
            pattern_arcs=pattern_arcs_for(tags, self.patterns),
            tuples=tuples,
        )


def learn_tuple_model(
    bitext: Bitext, tags: Sentences | None, links: Links, config: TupleConfig, rounds: int
) -> tuple[TupleModel, Sentences]:
    """The model, and the training text as tuples. `rounds` are IBM model 1's iterations of EM."""
    tuples = cut_tuples(bitext, links, unfolds=config.max_pattern > 1)
    classes = np.zeros(0, np.int32)
    if tags is None:
        classes = _word_classes(bitext.source, config.classes)
        tags = Sentences(
            [END, *map(str, range(config.classes))], classes[bitext.source.ids], bitext.source.bounds
        )
    table, text = tuple_table(bitext, links, tuples, rounds)
    return TupleModel(table, learn_patterns(tags, tuples.order(), config), classes), text


def _word_classes(text: Sentences, count: int) -> np.ndarray:
    """The class of each of the text's types, and then of unseen words, which join the largest class."""
    counts = np.bincount(text.ids, minlength=len(text.types))
    ranks = np.argsort(np.append(END_ID, np.argsort(-counts[1:], kind="stable") + 1))
    ids = ranks[text.with_ends()]
    size = int(np.count_nonzero(counts)) + 1
    bigrams = sparse.csr_array((np.ones(len(ids), np.int64), (np.roll(ids, 1), ids)), (size, size))
    labels = learn_class_labels(bigrams, min(count + 1, size))
    labels = np.append(labels, np.bincount(labels[1:]).argmax())
    return labels[np.append(ranks, size).clip(max=size)].astype(np.int32)
