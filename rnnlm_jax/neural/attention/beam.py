"""Translating with the network alone, by beam search."""

import numpy as np

from rnnlm_jax.neural.attention.scorer import AttentionScorer
from rnnlm_jax.neural.network import Params
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.vocabulary import END_ID

BATCH_SENTENCES = 16


def beam_search(scorer: AttentionScorer, weights: Params, sources: Sentences, beam: int) -> list[list[int]]:
    """For each of up to `BATCH_SENTENCES` sources, the ids with the highest log probability per token.

    A sentence is done once `beam` hypotheses have ended, or at twice the source's tokens and ten more.
    """
    encoded = scorer.encoded(weights, sources)
    # Repeats fill the batch, so that it has one shape.
    owners = np.arange(BATCH_SENTENCES) % len(sources)
    limits = 2 * sources.lengths[owners] + 10
    states = np.zeros((len(owners) * beam, scorer.network.state_size), np.float32)
    paths = np.full((len(states), 1), END_ID)
    scores = np.tile(np.where(np.arange(beam) == 0, 0, -np.inf).astype(np.float32), (len(owners), 1))
    ended: list[list[tuple[float, list[int]]]] = [[] for _ in owners]
    while np.isfinite(scores).any():
        states, log10_probs = scorer.advance(weights, states, paths[:, -1], encoded, owners)
        totals = scores[..., None] + log10_probs.reshape(len(owners), beam, -1)
        totals[limits < paths.shape[1], :, END_ID + 1 :] = -np.inf
        ends = totals[..., END_ID].copy()
        totals[..., END_ID] = -np.inf
        chosen = np.argpartition(-totals.reshape(len(owners), -1), beam - 1)[:, :beam]
        scores = np.take_along_axis(totals.reshape(len(owners), -1), chosen, axis=1)
        for sentence, row in np.argwhere(ends > scores.min(axis=1, keepdims=True)).tolist():
            ended[sentence].append(
                (ends[sentence, row] / paths.shape[1], paths[sentence * beam + row, 1:].tolist())
            )
        scores[[len(own) >= beam for own in ended]] = -np.inf
        rows, words = np.divmod(chosen, totals.shape[2])
        rows = (rows + beam * np.arange(len(owners))[:, None]).ravel()
        states, paths = states[rows], np.column_stack([paths[rows], words.ravel()])
    return [max(own)[1] for own in ended[: len(sources)]]
