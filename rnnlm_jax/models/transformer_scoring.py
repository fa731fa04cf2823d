"""Each token's log probability under a causal transformer, with shared prefixes scored once."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from tqdm import tqdm

from rnnlm_jax.core.errors import UserError

log = logging.getLogger(__name__)

Tokens = tuple[int, ...]

# Attention costs the square of a row's length, so trees of prefixes are cut to this many nodes.
_TREE_NODES = 192
# These bound a batch: its logits take 4 bytes each.
_MAX_LOGITS = {"cpu": 1 << 25, "cuda": 1 << 28}
_MAX_CONTEXT = 2048
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")
_WINDOW_KEYS = ("sliding_window", "window_size", "attention_chunk_size")
_PROBE = [(5, 6, 7, 8, 9), (5, 6, 10, 11, 12, 13), (5, 14, 7, 8)]
_TOLERANCE = 1e-3
_SUMMING = {"addmm", "baddbmm", "bmm", "linear", "matmul", "scaled_dot_product_attention", "softmax"}


class _Float64Sums(TorchFunctionMode):
    """Does matmuls and softmaxes in float64, and rounds only their results.

    Otherwise a batch's shape changes the order of the sums. In bfloat16 that moves a log probability as far
    as a wrong attention mask does, so no tolerance could tell the two apart.
    """

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            if value is torch.float32:
                return torch.float64
            return value.double() if torch.is_tensor(value) and value.is_floating_point() else value

        kwargs = kwargs or {}
        if function.__name__ not in _SUMMING or not args:
            return function(*args, **kwargs)
        result = function(*map(widened, args), **{key: widened(value) for key, value in kwargs.items()})
        return result.to(kwargs.get("dtype") or args[0].dtype)


@dataclass
class _Row:
    """A row of a batch: a tree of prefixes, in which a node comes after its parent."""

    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    # For each sequence: its index, and the node that predicts each of its tokens but the first.
    paths: list[tuple[int, list[int]]] = field(default_factory=list)


class TokenScorer:
    def __init__(self, model: Any, name: str) -> None:
        self._model = model
        config = model.config.get_text_config()
        self._context = _least_setting(config, _CONTEXT_KEYS, _MAX_CONTEXT)
        self._batch_tokens = _MAX_LOGITS[model.device.type] // config.vocab_size
        # Our mask takes the place of the model's own, so a tree must fit in any window of local attention.
        self._tree_nodes = _least_setting(config, _WINDOW_KEYS, min(_TREE_NODES, self._context))
        with _Float64Sums():
            alone = self._scored(_PROBE, as_trees=False)
            self.shares_prefixes = self._takes_trees(alone)
        if abs(alone[0][0] - alone[1][0]) > _TOLERANCE:
            raise UserError(f"{name} also looks at the words that follow, as BERT does. Give a causal model.")
        if not self.shares_prefixes:
            log.info(f"{name} takes no attention mask for a tree, so shared prefixes are scored again.")

    def _takes_trees(self, alone: list[np.ndarray]) -> bool:
        """Recurrent models, and those that infer positions from the mask, fail or give other scores."""
        try:
            together = self._scored(_PROBE, as_trees=True)
        except (RuntimeError, ValueError, TypeError, IndexError):
            return False
        return bool(np.abs(np.concatenate(together) - np.concatenate(alone)).max() <= _TOLERANCE)

    def log_probs(self, sequences: Sequence[Tokens]) -> list[np.ndarray]:
        """For each sequence, the natural log probability of every token but the first."""
        windows = [list(_windows(sequence, self._context)) for sequence in sequences]
        distinct = list(dict.fromkeys(tokens for parts in windows for tokens, _ in parts))
        limit = self._tree_nodes + 1 if self.shares_prefixes else 0
        scores: dict[Tokens, np.ndarray] = {}
        for as_trees in (True, False):
            chosen = [tokens for tokens in distinct if (len(tokens) <= limit) == as_trees]
            scores.update(zip(chosen, self._scored(chosen, as_trees), strict=True))
        nothing = np.zeros(0, np.float32)
        return [
            np.concatenate([nothing, *(scores[tokens][-new:] for tokens, new in parts)]) for parts in windows
        ]

    def _scored(self, sequences: Sequence[Tokens], as_trees: bool) -> list[np.ndarray]:
        rows = sorted(_rows(sequences, self._tree_nodes if as_trees else 0), key=lambda row: -len(row.tokens))
        scores: dict[int, np.ndarray] = {}
        shown = None if log.isEnabledFor(logging.INFO) else True
        with tqdm(total=len(sequences), unit=" sentences", delay=5, leave=False, disable=shown) as progress:
            first = 0
            while first < len(rows):
                batch = rows[first : first + max(self._batch_tokens // len(rows[first].tokens), 1)]
                scores.update(self._score_batch(batch, sequences, as_trees))
                progress.update(len(scores) - progress.n)
                first += len(batch)
        return [scores[index] for index in range(len(sequences))]

    @torch.inference_mode()
    def _score_batch(
        self, rows: list[_Row], sequences: Sequence[Tokens], as_trees: bool
    ) -> dict[int, np.ndarray]:
        model, width = self._model, len(rows[0].tokens)
        # Padding comes last, where no real token attends to it.
        tokens = [row.tokens + row.tokens[-1:] * (width - len(row.tokens)) for row in rows]
        inputs = {"input_ids": torch.tensor(tokens, device=model.device)}
        if as_trees:
            sees = torch.from_numpy(np.stack([_ancestors(row.parents, width) for row in rows])).to(
                model.device
            )
            mask = torch.zeros(sees.shape, dtype=model.dtype, device=model.device)
            inputs["attention_mask"] = mask.masked_fill_(~sees, torch.finfo(model.dtype).min)[:, None]
            inputs["position_ids"] = sees.sum(dim=2) - 1
        else:
            inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        logits = model(**inputs, use_cache=False).logits.flatten(0, 1).float()

        paths = [(index, number, nodes) for number, row in enumerate(rows) for index, nodes in row.paths]
        places = torch.tensor([number * width + node for _, number, nodes in paths for node in nodes])
        targets = torch.tensor([token for index, _, _ in paths for token in sequences[index][1:]])
        chosen = logits[places, targets]
        # In place, since a second array of this size would cost more than the sums.
        largest = logits.amax(dim=1)
        log_normalizers = logits.sub_(largest[:, None]).exp_().sum(dim=1).log_() + largest
        values = (chosen - log_normalizers[places]).cpu().numpy()
        parts = np.split(values, np.cumsum([len(nodes) for _, _, nodes in paths])[:-1])
        return {index: part for (index, _, _), part in zip(paths, parts, strict=True)}


def _least_setting(config: Any, keys: Sequence[str], limit: int) -> int:
    values = (getattr(config, key, None) for key in keys)
    return min([limit, *(value for value in values if isinstance(value, int) and value > 0)])


def _windows(sequence: Tokens, context: int) -> Iterator[tuple[Tokens, int]]:
    """Stretches that fit the context, each with how many of its last tokens it is the first to predict.

    They overlap by half, so every token is predicted from at least half a context.
    """
    done = 1
    while done < len(sequence):
        end = min(context + 1 if done == 1 else done + max(context // 2, 1), len(sequence))
        yield sequence[max(end - context - 1, 0) : end], end - done
        done = end


def _rows(sequences: Sequence[Tokens], max_nodes: int) -> Iterator[_Row]:
    """Trees of at most `max_nodes`; a longer sequence has a row to itself. A last token needs no node."""
    row = _Row()
    path: list[int] = []
    # In sorted order, a sequence shares most with the one before.
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        inputs = sequences[index][:-1]
        shared = 0
        while shared < min(len(path), len(inputs)) and row.tokens[path[shared]] == inputs[shared]:
            shared += 1
        if row.paths and len(row.tokens) + len(inputs) - shared > max_nodes:
            yield row
            row, shared = _Row(), 0
        path = path[:shared]
        for token in inputs[shared:]:
            row.parents.append(path[-1] if path else -1)
            path.append(len(row.tokens))
            row.tokens.append(token)
        row.paths.append((index, path))
    if row.paths:
        yield row


def _ancestors(parents: list[int], width: int) -> np.ndarray:
    """[width, width]: whether the column's node lies on the path to the row's, or is that node."""
    sees = np.eye(width, dtype=bool)
    for node, parent in enumerate(parents):
        if parent >= 0:
            sees[node] |= sees[parent]
    return sees
