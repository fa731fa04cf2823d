"""`train_ngram`: from text to a saved n-gram model."""

import logging
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.lm.perplexity import Perplexity, corpus_perplexity
from rnnlm_jax.lm.protocols import LanguageModel
from rnnlm_jax.ngram.arpa.parsing import is_arpa_file
from rnnlm_jax.ngram.arpa.writing import write_arpa
from rnnlm_jax.ngram.config import NgramArguments, memory_budget
from rnnlm_jax.ngram.counting import marked_blocks
from rnnlm_jax.ngram.disk_counts import count_ngrams
from rnnlm_jax.ngram.estimation import estimate
from rnnlm_jax.ngram.jelinek_mercer import fit_weights
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.storage import ARRAY_FILES, mapped_ngram, save_ngram
from rnnlm_jax.ngram.trie import require_room, start_id
from rnnlm_jax.ngram.trie_files import write_trie
from rnnlm_jax.ngram.workspace import Workspace
from rnnlm_jax.store.kinds import NGRAM
from rnnlm_jax.store.named_files import keeping_model_file
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.dataset import hold_out, load_texts, vocabulary_for
from rnnlm_jax.text.normalizer import Normalizer, normalizer_for
from rnnlm_jax.text.normalizer_models import NORMALIZER_FILES
from rnnlm_jax.text.shards import files_behind
from rnnlm_jax.text.sources import as_file, with_absolute_paths
from rnnlm_jax.text.tasks import locate_texts
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary
from rnnlm_jax.text.word_list import (
    read_word_list,
    require_no_cutoffs,
    warn_of_other_words,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NgramResult:
    """The model that `train_ngram` built.

    Attributes:
        model: The n-gram model.
        folder: Where it is saved, for `load`.
        valid: Its perplexity on the validation text, or None if there was none.
        test: Its perplexity on the test text, or None if there was none.
        ngrams: How many it has of each order, from 1 up. The unigrams include `<s>` and `<unk>`.
        weights: Jelinek-Mercer's interpolation weights, from order 1 up. Empty for other smoothings.

    Example:
        >>> data = rnnlm_jax.DataConfig(train="train.txt", valid="dev.txt")
        >>> result = rnnlm_jax.train_ngram(data, rnnlm_jax.NgramConfig(2, "jelinek_mercer"), "bigrams")
        >>> result.ngrams, len(result.weights), result.valid.tokens, result.test
        ([14, 19], 2, 21, None)
    """

    model: LanguageModel
    folder: Path
    valid: Perplexity | None
    test: Perplexity | None
    ngrams: list[int]
    weights: list[float]


@takes(NgramArguments)
def train_ngram(arguments: NgramArguments) -> NgramResult:
    """Estimate a back-off n-gram model from text, and save it.

    Returns:
        An `NgramResult`, with the model and its perplexities.

    Example:
        >>> data = rnnlm_jax.DataConfig(train="train.txt", valid="dev.txt")
        >>> result = rnnlm_jax.train_ngram(data, rnnlm_jax.NgramConfig(3, "witten_bell"), "trigrams")
        >>> round(result.valid.perplexity, 2)
        1.51
    """
    arguments.data.require_no_source("an n-gram model reads no source")
    data = with_absolute_paths(arguments.data, arguments.data.encoding)
    ngram, vocabulary = arguments.ngram, arguments.vocabulary
    budget = memory_budget(arguments.memory)
    if vocabulary is not None:
        require_no_cutoffs(data)
    inputs: list[PathLike | None] = [*files_behind(*locate_texts(data)), *data.given_models()]
    listed = None
    if vocabulary is not None and not hasattr(vocabulary, "vocabulary"):
        inputs.append(list_file := as_file(vocabulary, "vocabulary", data.encoding))
        listed = read_word_list(list_file, data)
    elif vocabulary_path := getattr(vocabulary, "path", None):
        inputs += [vocabulary_path, vocabulary_path / NGRAM.file]
    folder = OutputFolder(arguments.out, "ngram", [NGRAM.file, ARRAY_FILES, *NORMALIZER_FILES], inputs)
    arpa_file = (
        None
        if arguments.arpa is None
        else folder.named_file(arguments.arpa, "arpa", "ARPA file", is_arpa_file)
    )
    like = None if vocabulary is None or listed is not None else cast(LanguageModel, vocabulary)
    train, valid, test, normalizer = load_texts(data, None if like is None else _inherited(like, data))
    if like is None:
        words = vocabulary_for(train, data, normalizer, listed)
    else:
        words = _vocabulary_from(like, train, normalizer)
    texts = {"data.train": train, "data.valid": valid, "data.test": test}
    made_from = {key: corpus and corpus.fingerprint() for key, corpus in texts.items()}
    settings = {f"ngram.{key}": value for key, value in asdict(ngram).items()}
    folder.keep_finished(
        made_from | settings | {"the vocabulary": words.words, "how text is read": repr(normalizer)},
        arguments.overwrite,
    )
    fits_weights = ngram.smoothing == "jelinek_mercer"
    held_out = fits_weights and valid is None
    if held_out:
        train, valid = hold_out(train, data)
    if arpa_file is not None and normalizer != Normalizer():
        warn(f"{arpa_file} cannot record {normalizer}: prepare text for it first.")
    log.info(f"Text: {train.tokens:,} tokens, {len(words):,} words in the vocabulary")

    require_room(train.tokens, 0, f"A text of {train.tokens:,} tokens", "Use less text.")
    with folder:
        space, arrays = Workspace(folder.staged("work"), budget), folder.staged("arrays")
        for path in (space.folder, arrays):
            path.mkdir()
        counted = count_ngrams(
            marked_blocks(train, words), train.tokens, start_id(words) + 1, ngram.order, space
        )
        weights = fit_weights(counted, words, valid, space) if fits_weights and valid else []
        trie = write_trie(estimate(counted, ngram, len(words), space, weights), arrays, space)
        shutil.rmtree(space.folder)
        model = NgramModel(trie, words, normalizer)
        manifest = save_ngram(model, arrays, folder.staged(), {"data": asdict(data), "ngram": asdict(ngram)})
        on_valid, on_test = (corpus_perplexity(model, corpus) if corpus else None for corpus in (valid, test))
        fields = {
            **({"valid": on_valid.as_dict() | {"held_out": held_out}} if on_valid else {}),
            **({"test": on_test.as_dict()} if on_test else {}),
            **({"weights": weights} if weights else {}),
        }
        folder.commit(fields | {"vocabulary_size": len(words), "ngrams": model.trie.sizes})
        del trie
        model = mapped_ngram(folder.path, manifest)
    if arpa_file is not None:
        with keeping_model_file(arpa_file, "arpa", arguments.overwrite) as target:
            write_arpa(model, target)
    return NgramResult(model, folder.path, on_valid, on_test, list(model.trie.sizes), weights)


def _inherited(model: LanguageModel, data: DataConfig) -> Normalizer | None:
    """A model's words go with its subwords and truecaser, so take those too unless `data` asks otherwise."""
    normalizer = model.normalizer
    plain = replace(normalizer, truecaser=None, subwords=None)
    asks_otherwise = data.subwords or data.truecaser or data.normalizer() not in (plain, Normalizer())
    # Composing the text would leave a word with decomposed accents unused.
    has_other_forms = not normalizer_for(model.vocabulary.words).canonical
    if has_other_forms and asks_otherwise:
        return replace(data.normalizer(), canonical=False)
    return None if (normalizer == plain and not has_other_forms) or asks_otherwise else normalizer


def _vocabulary_from(model: LanguageModel, train: Corpus, normalizer: Normalizer) -> Vocabulary:
    """The words of `model`, with their counts in `train`."""
    if model.normalizer not in (normalizer, Normalizer()):
        raise UserError(
            f"The model in vocabulary= reads text with {model.normalizer}. Add the same settings here."
        )
    ids = model.vocabulary.encode(train.types)
    counts = train.counts()
    if outside := int(counts[ids == OOV_ID].sum()):
        warn_of_other_words(outside, train)
    ids[ids == OOV_ID] = model.vocabulary.unknown_id
    known = ids != OOV_ID
    return Vocabulary(model.vocabulary.words, np.bincount(ids[known], counts[known], len(model.vocabulary)))
