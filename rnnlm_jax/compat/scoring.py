"""`-test`, `-nbest` and `-gen`, with rnnlm's rules for unknown words."""

import sys
from collections.abc import Iterator
from itertools import chain, groupby, islice, tee

import numpy as np

from rnnlm_jax.compat.flags import Flags
from rnnlm_jax.compat.totals import OtherModel, Totals, log10
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.models.dynamic import learning_copy
from rnnlm_jax.models.sampling import sample
from rnnlm_jax.models.scoring import scored_blocks
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.scorer import Context, joined
from rnnlm_jax.text.reading import END, START, empty_text_error, read_lines, split_words
from rnnlm_jax.text.vocabulary import OOV_ID

_MIXED_OOV_LOG10_PROB = -8.0
_NBEST_OOV_LOG10_PROB = -5.0
_BATCH_TOKENS = 1 << 19
_SENTENCE_TOKENS = 48

Hypotheses = list[np.ndarray]


def score_text(flags: Flags, model: NeuralModel) -> None:
    other_model = OtherModel(flags.lm_prob)
    totals = _totals(flags)
    scorer = learning_copy(model, flags.dynamic) if flags.dynamic else model
    sentences = (
        [*words, END] for words in model.normalizer.running_text(read_lines(flags.test), flags.test) if words
    )
    if flags.debug > 1 and flags.lm_prob:
        print("Index   P(NET)          P(LM)           Word\n" + "-" * 50)
    elif flags.debug > 1:
        print("Index   P(NET)          Word\n" + "-" * 34)
    for _, ids, net in scored_blocks(scorer, sentences):
        other = other_model.take(len(ids))
        known = ids != OOV_ID
        counted = known | (other > 0)
        mixed = totals.mixed(np.where(known, net, -np.inf), other)
        totals.add(
            np.where(known, net, _MIXED_OOV_LOG10_PROB)[counted], log10(other[counted]), mixed[counted]
        )
        if flags.debug > 1:
            sys.stdout.writelines(_token_lines(model, ids, net, other if flags.lm_prob else None))
    _finish(flags, other_model, totals)


def score_lists(flags: Flags, model: NeuralModel) -> None:
    other_model = OtherModel(flags.lm_prob)
    totals = _totals(flags)
    sequential_model = model.for_short_texts(model.weights, model.placement, _SENTENCE_TOKENS)
    state = model.initial_context(1)
    for lists in _batches(flags, model):
        hypotheses = list(chain.from_iterable(lists))
        ids = np.concatenate(hypotheses)
        lengths = np.array([len(hypothesis) for hypothesis in hypotheses])
        starts: list[Context] = [state]
        roots: np.ndarray | int = -1
        if model.network.carries_state:
            # Each list goes on from the first hypothesis of the one before.
            for first, *_ in lists:
                starts.append(sequential_model.score_block(starts[-1], first)[0])
            state = starts.pop()
            roots = np.repeat(np.arange(-len(lists), 0), [len(nbest) for nbest in lists])
        words, parents, nodes = prefix_tree(ids, lengths, roots)
        net = model.log10_probs_in_tree(words, parents, joined(starts))[nodes]
        other = other_model.take(len(ids))
        known = ids != OOV_ID
        if_unknown = np.where(other > 0, log10(other), _NBEST_OOV_LOG10_PROB)
        net_scores = np.where(known, net, if_unknown)
        other_scores = np.where(known, log10(other), if_unknown)
        mixed_scores = np.where(known, totals.mixed(net, other), if_unknown)
        totals.add(net_scores, other_scores, mixed_scores)
        sentence_scores = np.add.reduceat(mixed_scores, lengths.cumsum() - lengths)
        sys.stdout.writelines(f"{score:f}\n" for score in sentence_scores)
    _finish(flags, other_model, totals)


def generate(flags: Flags, model: NeuralModel) -> None:
    sentences = sample(model, flags.gen, seed=flags.rand_seed, max_words=flags.gen)
    tokens = chain.from_iterable([*(f"{word} " for word in split_words(line)), "\n"] for line in sentences)
    sys.stdout.writelines(islice(tokens, flags.gen))


def _totals(flags: Flags) -> Totals:
    return Totals(vars(flags)["lambda"] if flags.lm_prob else None)


def _finish(flags: Flags, other_model: OtherModel, totals: Totals) -> None:
    if not totals.tokens:
        raise empty_text_error(flags.test)
    other_model.require_end()
    if flags.debug:
        print(totals.summary())


def _token_lines(
    model: NeuralModel, ids: np.ndarray, net: np.ndarray, other: np.ndarray | None
) -> Iterator[str]:
    for place, (word, probability) in enumerate(zip(ids.tolist(), 10.0 ** net.astype(float), strict=True)):
        if word == OOV_ID:
            yield "-1\t0\t\tOOV\n" if other is None else "-1\t0\t\t0\t\tOOV\n"
        else:
            others = "" if other is None else f"{other[place]:.10f}\t"
            yield f"{word}\t{probability:.10f}\t{others}{model.vocabulary.words[word]}\n"


def _batches(flags: Flags, model: NeuralModel) -> Iterator[list[Hypotheses]]:
    """Batches of whole N-best lists. A list is a run of lines that begin with the same token."""
    rows, texts = tee(map(split_words, read_lines(flags.test)))
    sentences = model.normalizer.sentences((" ".join(row[1:]) for row in texts), flags.test)
    labelled = ((row[0], words) for row, words in zip(rows, sentences, strict=True) if row)
    opening = list(islice(labelled, 100))
    if 2 * sum(label == START or label.replace("'", "").isalpha() for label, _ in opening) > len(opening):
        raise UserError(
            f"The lines of {flags.test} begin with words, such as {opening[0][0]}, and -nbest takes each "
            "line's first token for its list's id. Put an id with a digit before each line."
        )
    batch, size = [], 0
    for _, members in groupby(chain(opening, labelled), lambda pair: pair[0]):
        batch.append([model.vocabulary.encode([*words, END]) for _, words in members])
        size += sum(map(len, batch[-1]))
        if size >= _BATCH_TOKENS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
