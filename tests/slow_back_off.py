"""The slow twin of merging and pruning, on the dictionaries of `arpa_entries`: whole sums, no short cuts."""

import math

from tests.slow_ngrams import arpa_log10_prob


def words_of(entries):
    return [ngram[0] for ngram in entries if len(ngram) == 1 and ngram != ("<s>",)]


def distribution(entries, context):
    return {word: 10 ** arpa_log10_prob(entries, (*context, word)) for word in words_of(entries)}


def backoff_of(entries, context, listed):
    """The weight that gives the words outside `listed` what those in it leave."""
    left = 1 - sum(10 ** entries[(*context, word)][0] for word in listed)
    return left / sum(prob for word, prob in distribution(entries, context[1:]).items() if word not in listed)


def listed_after(entries, context):
    return {word for word in words_of(entries) if (*context, word) in entries}


def with_backoffs(log10_probs):
    entries = {ngram: (value, 0) for ngram, value in log10_probs.items()}
    for context in sorted({ngram[:-1] for ngram in entries} - {()}, key=len):
        backoff = backoff_of(entries, context, listed_after(entries, context))
        entries[context] = arpa_log10_prob(entries, context), math.log10(backoff)
    return entries


def perplexity_increase(entries, ngram):
    """From the relative entropy between the context's distributions with and without the n-gram."""
    context = ngram[:-1]
    history = [arpa_log10_prob(entries, context[:end]) for end in range(1, len(context) + 1)]
    if context[0] == "<s>":
        history[0] = entries["</s>",][0]
    others = listed_after(entries, context) - {ngram[-1]}
    backoff, lower = backoff_of(entries, context, others), distribution(entries, context[1:])
    divergence = sum(
        prob * math.log(prob / (backoff * lower[word]))
        for word, prob in distribution(entries, context).items()
        if word not in others
    )
    return math.expm1(10 ** sum(history) * divergence)


def prune(entries, threshold):
    kept = {ngram for ngram in entries if len(ngram) == 1 or perplexity_increase(entries, ngram) >= threshold}
    while lacking := {ngram[start:-1] for ngram in kept for start in range(len(ngram) - 1)} - kept:
        kept |= lacking
    return with_backoffs({ngram: entries[ngram][0] for ngram in kept if ngram in entries})
