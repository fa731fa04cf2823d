"""Which n-grams an ARPA file must list, beyond the model's own, for its readers' sake.

They are written with their backed-off probabilities, so they change no score.
"""

from collections.abc import Sequence

import numpy as np

from rnnlm_jax.ngram.linked import Linked
from rnnlm_jax.text.vocabulary import OOV_ID

# KenLM puts missing suffixes into its hash tables' spare buckets, of which there is one for two n-grams, and
# refuses a file that needs more. A large table would be slow to search if it were quite full.
_BUCKETS_PER_NGRAM = 1.5
_BUCKETS_TO_FILL_IF_LARGE = 1.45
_LARGE_TABLE = 10_000


def entries_to_write(
    levels: Sequence[Linked], listed: Sequence[np.ndarray], unknown_id: int
) -> list[np.ndarray]:
    """For each order, a mask of the `listed` n-grams and those that readers need with them.

    `unknown_id` is that of `<unk>`, or -1 if it is not in the vocabulary.
    """
    written = [mask.copy() for mask in listed]
    in_kenlm = written[-1]
    for index in range(len(levels) - 2, 0, -1):
        above = levels[index + 1]
        written[index][above.parents[written[index + 1]]] = True
        suffixes = above.suffixes[in_kenlm]
        in_kenlm = written[index].copy()
        in_kenlm[suffixes] = True
        missing = np.flatnonzero(in_kenlm & ~written[index])
        total = np.count_nonzero(in_kenlm)
        buckets_per_ngram = _BUCKETS_PER_NGRAM if total < _LARGE_TABLE else _BUCKETS_TO_FILL_IF_LARGE
        # One bucket must stay empty.
        allowed = max(int(total - (total + 1) / buckets_per_ngram), 0)
        written[index][missing[allowed:]] = True
    if len(levels) > 1 and unknown_id != OOV_ID:
        # A bigram with <unk> is how `read_arpa` tells that it is a word of the vocabulary.
        with_unknown = np.flatnonzero((levels[1].words == unknown_id) | (levels[1].parents == unknown_id))
        if not written[1][with_unknown].any():
            written[1][with_unknown[:1]] = True
    return written
