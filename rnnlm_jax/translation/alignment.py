"""Aligning a parallel text: rounds of EM with checkpoints, and then joining the two directions."""

import logging
from pathlib import Path

import numpy as np

from rnnlm_jax.core.checkpoints import load_checkpoint, save_checkpoint
from rnnlm_jax.core.files import open_output
from rnnlm_jax.core.jit import njit
from rnnlm_jax.core.machine import usable_cores
from rnnlm_jax.core.progress import ProgressBar
from rnnlm_jax.core.threads import map_in_order
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.alignment_models import Aligner
from rnnlm_jax.translation.config import AlignConfig
from rnnlm_jax.translation.links import Links, links_as_text

log = logging.getLogger(__name__)

_NEIGHBOURS = np.array([(-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)])
# How long a round of each model takes, for the time that is left.
_COSTS = {"ibm1": 1, "ibm2": 2, "hmm": 2}
_STEM_LETTERS = 5


def align(bitext: Bitext, config: AlignConfig, links_file: Path, checkpoint: Path) -> None:
    """Write the links. The `checkpoint` is rewritten after each round, and a later call goes on from it."""
    models = ["ibm1"] * config.ibm1 + ["ibm2"] * config.ibm2 + ["hmm"] * config.hmm
    aligner = Aligner(Bitext(*map(stemmed, bitext)), with_ibm2=config.ibm2 > 0)
    done = _restore(aligner, checkpoint)
    if done:
        log.info(f"  going on after round {done} of {len(models)}")
    costs = [_COSTS[model] * len(aligner.blocks) for model in [*models, models[-1]]]

    def linked(pairs: slice) -> bytes:
        block = bitext.select(pairs)
        return links_as_text(symmetrized(block, *aligner.best_links(models[-1], pairs)), block)

    with ProgressBar("aligning", sum(costs), sum(costs[:done])) as progress:

        def train(model: str) -> None:
            aligner.maximize(
                model, aligner.expect(model, lambda blocks: progress.advance(_COSTS[model] * blocks))
            )

        for number, model in enumerate(models[done:], done + 1):
            train(model)
            save_checkpoint(checkpoint, {"rounds": number, **aligner.parameters()})
        with open_output(links_file, "wb") as file:
            for text in map_in_order(linked, aligner.blocks, usable_cores()):
                file.write(text)
                progress.advance(_COSTS[models[-1]])


def stemmed(text: Sentences) -> Sentences:
    """Each word's first letters in lower case, so that a rare form shares the counts of its relatives."""
    stems = Sentences.of([word.lower()[:_STEM_LETTERS]] for word in text.types)
    return Sentences(stems.types, stems.ids[text.ids], text.bounds)


def _restore(aligner: Aligner, checkpoint: Path) -> int:
    """The number of rounds that the `aligner` has then been trained for."""
    if (stored := load_checkpoint(checkpoint)) is None:
        return 0
    aligner.restore(stored)
    return int(stored["rounds"])


def symmetrized(bitext: Bitext, target_links: np.ndarray, source_links: np.ndarray) -> Links:
    """Join two one-way alignments by grow-diag-final-and (Koehn et al., 2003).

    Each has, for every token of that side, its link's position in the other sentence, or -1.
    """
    longest = max(side.lengths.max() for side in bitext)
    most = len(target_links) + len(source_links)
    links = Links(np.empty(most, np.int64), np.empty(most, np.int64))
    linked = np.zeros((longest, longest), bool)
    used = np.empty((2, longest), bool)
    count = _grow(bitext.source.bounds, bitext.target.bounds, target_links, source_links, linked, used, links)
    return Links(links.source[:count], links.target[:count])


@njit(nogil=True)
def _grow(
    source_bounds: np.ndarray,
    target_bounds: np.ndarray,
    target_links: np.ndarray,
    source_links: np.ndarray,
    linked: np.ndarray,
    used: np.ndarray,
    links: Links,
) -> int:
    """Fill in `links` and return their number. `linked`, all false, and `used` are scratch space."""
    source_used, target_used = used[0], used[1]
    source_tokens, target_tokens = links
    count = 0
    for pair in range(len(source_bounds) - 1):
        first_source, first_target = source_bounds[pair], target_bounds[pair]
        rows, columns = source_bounds[pair + 1] - first_source, target_bounds[pair + 1] - first_target
        for place in range(max(rows, columns)):
            source_used[place] = target_used[place] = False
        # The intersection.
        for i in range(rows):
            j = source_links[first_source + i]
            if j >= 0 and target_links[first_target + j] == i:
                linked[i, j] = source_used[i] = target_used[j] = True
        # Grow-diag: add neighbours from the union, if either word is still without a link.
        grew = True
        while grew:
            grew = False
            for row in range(rows):
                for column in range(columns):
                    for neighbour in range(len(_NEIGHBOURS) if linked[row, column] else 0):
                        i, j = row + _NEIGHBOURS[neighbour, 0], column + _NEIGHBOURS[neighbour, 1]
                        is_inside = 0 <= i < rows and 0 <= j < columns
                        if (
                            is_inside
                            and not (source_used[i] and target_used[j])
                            and (source_links[first_source + i] == j or target_links[first_target + j] == i)
                        ):
                            linked[i, j] = source_used[i] = target_used[j] = grew = True
        # Final-and: add the union's links between two words that both have none.
        for place in range(columns + rows):
            i = target_links[first_target + place] if place < columns else place - columns
            j = place if place < columns else source_links[first_source + i]
            if min(i, j) >= 0 and not (source_used[i] or target_used[j]):
                linked[i, j] = source_used[i] = target_used[j] = True
        for i in range(rows):
            for j in range(columns):
                if linked[i, j]:
                    source_tokens[count], target_tokens[count] = first_source + i, first_target + j
                    linked[i, j] = False
                    count += 1
    return count
