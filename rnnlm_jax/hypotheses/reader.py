"""Hypotheses from lists or graphs alike, and the references that belong to them."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import reading
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.hypotheses.config import USUAL_PATHS, DecoderOutput
from rnnlm_jax.hypotheses.formats.entries import (
    ANY_MARKS,
    DETOKENIZED,
    SENTENCEPIECE_IF_MARKED,
    Entry,
    in_moses_format,
)
from rnnlm_jax.hypotheses.formats.lines import files_of, gathered
from rnnlm_jax.hypotheses.formats.list_reader import list_files, read_list
from rnnlm_jax.hypotheses.formats.list_reading import ListReading
from rnnlm_jax.hypotheses.formats.lists.moses import earlier_result
from rnnlm_jax.hypotheses.merging import merge
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import FeatureModel, FeatureWeights, feature_models, listed
from rnnlm_jax.metrics.preparation import has_subwords
from rnnlm_jax.metrics.references import References, filled_lines
from rnnlm_jax.store.kinds import RESULT
from rnnlm_jax.text.parallel import characters_in, require_matching
from rnnlm_jax.text.transcripts import split_ids

if TYPE_CHECKING:
    from rnnlm_jax.hypotheses.graph import Graph

log = logging.getLogger(__name__)

_CHUNK_CHARACTERS = 1 << 23
_KALDI_FEATURES = ["graph", "acoustic"]
# best.txt has a line for each id, so a stray large one must not fill the disk.
_MAX_MISSING = 10_000_000


class HypothesisReader:
    """A decoder's output, whether N-best lists or word graphs.

    Sentence ids become known by reading, so exhaust `lists` or `graphs` before calling `sentences`,
    `utterances` or `matching_references`.
    """

    def __init__(
        self,
        config: DecoderOutput,
        weights: FeatureWeights | None = None,
        verbatim: bool = False,
        source_text: References | None = None,
    ) -> None:
        """The `weights` may say how to join subwords, and name the values of Moses's `core` vector.

        With `verbatim`, a lattice's words may all be numbers, and the `source_text` need not suit the lists.
        """
        config.check()
        self._verbatim = verbatim
        self.config = config
        self.source_text = source_text
        self._weights = weights or FeatureWeights()
        self.subwords = config.subwords
        self._name = listed(config.nbest) or str(config.graphs)
        self._joining = self.subwords
        if self.subwords == "auto":
            self.subwords = next((model.subwords for model in self._weights.models.values()), "none")
            self._joining = self.subwords.replace("sentencepiece", SENTENCEPIECE_IF_MARKED)
            if self.subwords != "none":
                log.info(f"Taking subwords={self.subwords}, with which the weights were tuned.")
        self.reading = ListReading(config, self._joining)
        is_open = config.subwords == "auto" and not self._weights.models
        self.reading.takes_detokenized = is_open or self.subwords == DETOKENIZED
        # Of merged lists: each sentence's best hypothesis in the last list that has it.
        self.latest_choices: list[Entry] = []
        self._totals_compare = True
        self._references_have_marks = False

    def join_any_marks(self) -> None:
        """Undo whichever subword marks the lists have, unless the user or the weights have said which."""
        if self.config.nbest and (self.config.subwords, self.subwords) == ("auto", "none"):
            self.reading.subwords = self._joining = ANY_MARKS

    def join_unless_tuned(self) -> None:
        """As `join_any_marks`, unless the references have marks, or the weights were tuned with them."""
        if not (self._weights.models or self._references_have_marks):
            self.join_any_marks()

    def expect(self, references: References) -> None:
        """Call this before reading: hypotheses are compared with `references` in the same units."""
        if self.source_text and self.source_text.files[0] in references.files and not self._verbatim:
            raise UserError(
                f"source={self.source_text.paths[0]} has the references. Give the decoder's input."
            )
        self._references_have_marks = any(map(has_subwords, references.files[0]))
        self.reading.takes_detokenized &= not self._references_have_marks
        self.join_unless_tuned()

    @property
    def joining(self) -> str:
        """The marks that are undone: a value of `subwords`, or `ANY_MARKS`."""
        return ANY_MARKS if self._joining == ANY_MARKS else self.subwords

    def files(self) -> list[Path]:
        graphs = [] if self.config.graphs is None else files_of(self.config.graphs, ".wg")
        return [*graphs, *chain.from_iterable(map(list_files, self.config.nbest))]

    def earlier_models(self) -> dict[str, FeatureModel]:
        """By feature, the models whose scores an earlier `rescore` added to the lists, and recorded."""
        if not self.config.nbest:
            return {}
        recorded: dict[str, FeatureModel] = {}
        for file in self.files():
            with reading(file.with_name(RESULT.file)):
                models = feature_models(earlier_result(file))
            for name, model in models.items():
                first = recorded.setdefault(name, model)
                if (first.fingerprint, first.subwords) != (model.fingerprint, model.subwords):
                    self.config.require_fit(
                        f"In these lists, {name} comes from both {first.path} and {model.path}. Score them "
                        "with the same model."
                    )
        return recorded

    def utterances(self) -> dict[str, int]:
        """The wanted sentences' ids by their utterance ids, in order. Empty unless every sentence has one."""
        ids = {sentence: utterance for utterance, sentence in self.reading.utterances.items()}
        wanted = sorted(filter(self.config.wants, self.reading.ids))
        return {ids[sentence]: sentence for sentence in wanted} if ids.keys() >= set(wanted) else {}

    def lists(self) -> Iterator[Entry]:
        widths: dict[str, int] = {}
        lists = (read_list(path, self.reading, widths) for path in self.config.nbest)
        if len(self.config.nbest) == 1:
            return next(lists)
        entries, self.latest_choices, self._totals_compare = merge(lists)
        return iter(entries)

    def require_usable_totals(self, weights: FeatureWeights, are_new: bool = True) -> None:
        """Call this after reading. The `weights` `are_new` unless they only keep the list's ranking."""
        if weights.total and not self._totals_compare:
            self.config.require_fit(
                "These lists' totals were made under different weights, and do not compare. Give weights= "
                "for their features, such as the last round's moses.ini, or tune with features=listed."
            )
        reranked = [
            file for file in self.files() if self.config.nbest and earlier_result(file).get("reranked")
        ]
        if weights.total and reranked and are_new:
            self.config.require_fit(
                f"The totals in {reranked[0]} have had weights applied already. Give the decoder's own list."
            )

    def graphs(self) -> Iterator[tuple[int, "Graph"]]:
        from rnnlm_jax.hypotheses.formats.graph_reader import read_graphs  # Numba is slow to import.

        assert self.config.graphs is not None
        kinds: set[bool] = set()
        for sentence, graph in read_graphs(self.config.graphs, self.config.encoding):
            if sentence in self.reading.ids:
                raise UserError(
                    f"{graph.origin} is the second graph of sentence {sentence}. Give each one graph."
                )
            self.reading.ids.add(sentence)
            if graph.utterance is not None:
                self.reading.utterances[graph.utterance] = sentence
            if self.config.wants(sentence):
                if graph.names == _KALDI_FEATURES:
                    kinds.update(word.isdecimal() for arc in graph.arcs for word in arc.words)
                yield sentence, self._with_acoustic_scale(self._with_named_core(graph))
        if kinds == {True} and not self._verbatim:
            raise UserError(
                f"{self._name} has the words' indices. Write the words first, with utils/int2sym.pl and "
                "words.txt; if its words are all numbers, add data.verbatim=true"
            )

    def _with_acoustic_scale(self, graph: "Graph") -> "Graph":
        if (scale := self.config.acoustic_scale) is None:
            return graph
        require(graph.names == _KALDI_FEATURES, "acoustic_scale", scale, "left out but for Kaldi's files")
        return replace(graph, totals=graph.features @ [1.0, scale], decoder_weights=[1.0, scale])

    def _with_named_core(self, graph: "Graph") -> "Graph":
        """Split Moses's unnamed `core` vector into the features that the weights name, if the sizes agree."""
        dense = self._weights.dense_names()
        if "core" in dense or graph.names.count("core") != len(dense):
            return graph
        unused = iter(dense)
        return replace(graph, names=[next(unused) if name == "core" else name for name in graph.names])

    def draw(self, sentence: int, graph: "Graph", weights: FeatureWeights) -> Iterator[Entry]:
        """The graph's best distinct strings under `weights`, as N-best entries."""
        return self.along(sentence, graph, graph.best_paths(weights, self.config.size or USUAL_PATHS))

    def along(self, sentence: int, graph: "Graph", paths: list[list[int]]) -> Iterator[Entry]:
        """An N-best entry for each of the `paths`, which are indices into the graph's arcs."""
        for path in paths:
            words = " ".join(word for arc in path for word in graph.arcs[arc].words)
            features = gathered(zip(graph.names, graph.features[path].sum(axis=0).tolist(), strict=True))
            yield in_moses_format(sentence, words, features, float(graph.totals[path].sum()), self._joining)

    def id_range(self, need_all: bool) -> range:
        """The ids that best.txt has lines for. fairseq's begin at 0, so a shard's lines keep their places."""
        first = 0 if self.reading.may_have_gaps and not need_all else min(self.reading.ids)
        return self.config.sentences or range(first, max(self.reading.ids) + 1)

    def sentences(self, need_all: bool) -> list[int]:
        """The wanted sentence ids, in order.

        A gap is an error, except in fairseq's output, which may be one shard. With `need_all`, it always is.
        """
        seen = sorted(self.reading.ids)
        if not seen:
            raise UserError(f"{self._name} is empty: it holds no hypotheses. Give a decoder's output.")
        wanted = self.id_range(need_all)
        present = [sentence for sentence in seen if sentence in wanted]
        if len(present) < len(wanted):
            gaps = [
                (low + 1, high - 1)
                for low, high in pairwise([wanted.start - 1, *present, wanted.stop])
                if high > low + 1
            ]
            problem = (
                f"{self._name} has ids from {seen[0]} to {seen[-1]}, and no hypotheses for "
                f"{len(wanted) - len(present):,} of those from {wanted.start} to {wanted.stop - 1}: "
                f"{listed(low if low == high else f'{low} to {high}' for low, high in gaps)}."
            )
            if need_all or not present or not self.reading.may_have_gaps or len(wanted) > _MAX_MISSING:
                raise UserError(f"{problem} Decode them, or choose others with sentences=FIRST:END.")
            warn(f"{problem} best.txt has empty lines for them.")
        return present

    def matching_references(self, references: References) -> list[list[str]]:
        """Each reference's lines for the `sentences`: by utterance id if possible, and else by position."""
        paths, files, ids, may_be_keyed, first = references
        utterances = list(self.utterances())
        if utterances and set(first.record_ids or ()) >= set(utterances):
            ids = first.record_ids
            references = references._replace(ids=ids)
        if ids is None and may_be_keyed and utterances:
            # Knowing the utterances, ids of any shape can be told from words.
            first_tokens = {line.split()[0] for line in files[0] if line.strip()}
            if first_tokens >= set(utterances):
                return [split_ids(paths[0], lines, True).of(utterances, self._name) for lines in files]
        present = self.sentences(need_all=True)
        if ids is not None:
            wanted_ids = utterances or list(map(str, present))
            if utterances or set(wanted_ids) <= set(ids):
                return [file.of(wanted_ids, self._name) for file in references.transcripts()]
            if may_be_keyed:
                raise UserError(
                    f"{listed(paths)} has utterance ids, and {self._name} has none. If its sentences are in "
                    "the order of those lines, add keyed=true"
                )
        skipped = present[0] - self._id_of_first_line(references, present)
        return [lines[skipped:][: len(present)] for lines in files]

    def source_sentences(self) -> dict[int, str]:
        """The `source_text` by sentence id. That takes a reading of its own, since it needs all the ids."""
        assert self.source_text is not None
        reader = HypothesisReader(self.config, self._weights, self._verbatim)
        entries = (
            reader.lists()
            if self.config.nbest
            else (
                entry
                for sentence, graph in reader.graphs()
                for entry in reader.along(sentence, graph, graph.best_paths(FeatureWeights(), 1))
            )
        )
        firsts: dict[int, str] = {}
        for entry in entries:
            firsts.setdefault(entry.sentence, entry.text)
        (lines,) = reader.matching_references(self.source_text)
        sources = dict(zip(reader.sentences(need_all=True), lines, strict=True))
        if not self._verbatim:
            lengths = (
                np.array([characters_in(side[sentence]) for sentence in sources])
                for side in (sources, firsts)
            )
            require_matching(f"source={self.source_text.paths[0]}", self._name, lengths)
        return sources

    def _id_of_first_line(self, references: References, present: list[int]) -> int:
        """The sentence id of the references' first line, judging by their number of lines."""
        paths, files = references.paths, references.files
        first, last = min(self.reading.ids), max(self.reading.ids)
        # Empty lines at the end may or may not be sentences.
        least, most = max(map(filled_lines, files)), len(files[0])
        if (start := self.config.refs_start) is not None:
            covers = start <= present[0] and present[-1] < start + most
            require(
                covers,
                "refs_start",
                start,
                f"such that {most:,} lines cover the ids {present[0]} to {present[-1]}",
            )
            return start
        # They may cover the wanted sentences, all that were decoded, or all from id 0 on.
        for length, first_id in ((len(present), present[0]), (last + 1 - first, first), (last + 1, 0)):
            if least <= length <= most:
                return first_id
        sizes = f"{listed(paths)} has {most:,} lines, and {self._name} has {last + 1 - first:,} sentences"
        # Naming all of the list's ids has no other purpose than to say which lines are theirs.
        if self.config.sentences == range(first, last + 1) and most > last:
            return 0
        advice = "Give one line for each."
        if most > present[-1] + 1:
            advice += " If their first line is that of id 0, add refs_start=0"
        raise UserError(f"{sizes}, with ids from {first} to {last}. {advice}")


def chunks(hypotheses: Iterable[Entry]) -> Iterator[NBest]:
    """Group a stream of hypotheses into `NBest` chunks of bounded memory."""
    chunk, size = [], 0
    for hypothesis in hypotheses:
        chunk.append(hypothesis)
        size += len(hypothesis.text) + 50 * len(hypothesis.features) + 50
        if size >= _CHUNK_CHARACTERS:
            yield NBest.of_entries(chunk)
            chunk, size = [], 0
    if chunk:
        yield NBest.of_entries(chunk)
