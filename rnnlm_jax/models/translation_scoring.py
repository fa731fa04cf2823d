"""Each target token's log probability under an encoder-decoder, with shared prefixes scored once."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from rnnlm_jax.models.pair_encoding import Pair
from rnnlm_jax.models.transformer_scoring import (
    PROBE,
    Float64Sums,
    Row,
    Tokens,
    batches,
    padded_tokens,
    path_log_probs,
    progress_bar,
    size_limits,
    takes_trees,
    tree_mask,
)

log = logging.getLogger(__name__)

# The modules that embed positions, each with the axes of its output that run over the tokens.
_POSITION_AXES = {"embed_positions": (-2,), "relative_attention_bias": (0, 1)}


class PairScorer:
    def __init__(self, model: Any, name: str) -> None:
        self._model = model
        self.context, self._batch_tokens, self._tree_nodes = size_limits(model)
        self._position_modules = [
            (module, axes)
            for path, module in model.get_decoder().named_modules()
            if (axes := _POSITION_AXES.get(path.rpartition(".")[2]))
        ]
        with Float64Sums():
            scored = partial(self._scored, self._encoded(PROBE[0]))
            self.shares_prefixes = takes_trees(scored, scored(PROBE, False))
        if not self.shares_prefixes:
            log.info(f"{name} takes no attention mask for a tree, so shared prefixes are scored again.")

    def given_tokens(self, marks: list[int], end: int) -> Tokens:
        """What the decoder reads before a sentence, from the `marks` that a tokenizer puts around one."""
        model = self._model
        if hasattr(model, "prepare_decoder_input_ids_from_labels"):
            # mBART starts with the last of the marks, which may be the language's code.
            start = int(model.prepare_decoder_input_ids_from_labels(torch.tensor([marks]))[0, 0])
        else:
            start = model.config.decoder_start_token_id
        return (start, *(mark for mark in marks if mark not in (start, end)))

    def log_probs(self, pairs: Sequence[Pair], given: Tokens) -> list[np.ndarray]:
        """For each pair, the natural log probability of every target token, after the tokens `given`."""
        targets_of = defaultdict(list)
        for source, target in dict.fromkeys(pairs):
            if target:
                targets_of[source].append(target)
        # A tree cannot be longer than a window of local attention, and one sequence can.
        limit = self._tree_nodes + 1 - len(given) if self.shares_prefixes else 0
        scores: dict[Pair, np.ndarray] = {}
        with progress_bar(sum(map(len, targets_of.values()))) as progress:
            for source, targets in targets_of.items():
                encoded = self._encoded(source)
                for as_trees in (True, False):
                    chosen = [target for target in targets if (len(target) <= limit) == as_trees]
                    found = self._scored(encoded, [given + target for target in chosen], as_trees)
                    for target, values in zip(chosen, found, strict=True):
                        scores[source, target] = values[len(given) - 1 :]
                progress.update(len(targets))
        return [scores[pair] if pair[1] else np.zeros(0, np.float32) for pair in pairs]

    @torch.inference_mode()
    def _encoded(self, source: Tokens) -> Any:
        ids = torch.tensor([source], device=self._model.device)
        return self._model.get_encoder()(input_ids=ids, attention_mask=torch.ones_like(ids))

    def _scored(self, encoded: Any, sequences: Sequence[Tokens], as_trees: bool) -> list[np.ndarray]:
        # A tree is a batch of its own, since these models give all rows the same positions.
        sizes = (self._tree_nodes, 0) if as_trees else (0, self._batch_tokens)
        scores: dict[int, np.ndarray] = {}
        for batch in batches(sequences, *sizes):
            scores.update(self._score_batch(encoded, batch, sequences, as_trees))
        return [scores[index] for index in range(len(sequences))]

    @torch.inference_mode()
    def _score_batch(
        self, encoded: Any, rows: list[Row], sequences: Sequence[Tokens], as_trees: bool
    ) -> dict[int, np.ndarray]:
        model = self._model
        tokens, states = padded_tokens(rows, model), encoded.last_hidden_state.expand(len(rows), -1, -1)
        mask, positions = tree_mask(rows, model) if as_trees else (torch.ones_like(tokens), None)
        with self._at_positions(positions):
            logits = model(
                encoder_outputs=type(encoded)(last_hidden_state=states),
                attention_mask=tokens.new_ones(states.shape[:2]),
                decoder_input_ids=tokens,
                decoder_attention_mask=mask,
                use_cache=False,
            ).logits
        return path_log_probs(logits, rows, sequences)

    @contextmanager
    def _at_positions(self, positions: torch.Tensor | None) -> Iterator[None]:
        """Give a tree's nodes these `positions` [1, nodes].

        The decoders take none, and embed 0, 1, 2 and so on. So hooks pick from what they embedded.
        """

        def picked(axes: Sequence[int], indices: torch.Tensor, _: Any, __: Any, output: torch.Tensor) -> Any:
            for axis in axes:
                output = output.index_select(axis, indices)
            return output

        with ExitStack() as hooks:
            if positions is not None:
                for module, axes in self._position_modules:
                    hooks.enter_context(module.register_forward_hook(partial(picked, axes, positions[0])))
            yield
