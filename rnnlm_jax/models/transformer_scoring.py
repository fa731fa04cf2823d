"""Each token's log probability under a causal transformer, with shared prefixes scored once."""

import logging
from collections.abc import Callable, Iterator, Sequence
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
PROBE = [(5, 6, 7, 8, 9), (5, 6, 10, 11, 12, 13), (5, 14, 7, 8)]
_TOLERANCE = 1e-3
_SUMMING = {"addmm", "baddbmm", "bmm", "linear", "matmul", "scaled_dot_product_attention", "softmax"}


class Float64Sums(TorchFunctionMode):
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
class Row:
    """A row of a batch: a tree of prefixes, in which a node comes after its parent."""

    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    # For each sequence: its index, and the node that predicts each of its tokens but the first.
    paths: list[tuple[int, list[int]]] = field(default_factory=list)


class TokenScorer:
    def __init__(self, model: Any, name: str) -> None:
        self._model = model
        self._context, self._batch_tokens, self._tree_nodes = size_limits(model)
        with Float64Sums():
            alone = self._scored(PROBE, as_trees=False)
            self.shares_prefixes = takes_trees(self._scored, alone)
        if abs(alone[0][0] - alone[1][0]) > _TOLERANCE:
            raise UserError(f"{name} also looks at the words that follow, as BERT does. Give a causal model.")
        if not self.shares_prefixes:
            log.info(f"{name} takes no attention mask for a tree, so shared prefixes are scored again.")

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
        scores: dict[int, np.ndarray] = {}
        with progress_bar(len(sequences)) as progress:
            for batch in batches(sequences, self._tree_nodes if as_trees else 0, self._batch_tokens):
                scores.update(self._score_batch(batch, sequences, as_trees))
                progress.update(len(scores) - progress.n)
        return [scores[index] for index in range(len(sequences))]

    @torch.inference_mode()
    def _score_batch(
        self, rows: list[Row], sequences: Sequence[Tokens], as_trees: bool
    ) -> dict[int, np.ndarray]:
        model = self._model
        inputs = {"input_ids": padded_tokens(rows, model)}
        if as_trees:
            inputs["attention_mask"], inputs["position_ids"] = tree_mask(rows, model)
        else:
            inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        return path_log_probs(model(**inputs, use_cache=False).logits, rows, sequences)


def size_limits(model: Any) -> tuple[int, int, int]:
    """The most tokens in a sequence, in a batch and in a tree."""
    # An encoder-decoder model may have a configuration for each half.
    config = getattr(model.config, "decoder", None) or model.config.get_text_config()
    context = _least_setting(config, _CONTEXT_KEYS, _MAX_CONTEXT)
    # Our mask takes the place of the model's own, so a tree must fit in any window of local attention.
    tree_nodes = _least_setting(config, _WINDOW_KEYS, min(_TREE_NODES, context))
    return context, _MAX_LOGITS[model.device.type] // config.vocab_size, tree_nodes


def takes_trees(
    scored: Callable[[Sequence[Tokens], bool], list[np.ndarray]], alone: list[np.ndarray]
) -> bool:
    """Whether `PROBE` scores as a tree what it does `alone`.

    Recurrent models, and those that infer positions from the mask, fail or give other scores.
    """
    try:
        together = scored(PROBE, True)
    except (RuntimeError, ValueError, TypeError, IndexError):
        return False
    return bool(np.abs(np.concatenate(together) - np.concatenate(alone)).max() <= _TOLERANCE)


def progress_bar(sentences: int) -> tqdm:
    shown = None if log.isEnabledFor(logging.INFO) else True
    return tqdm(total=sentences, unit=" sentences", delay=5, leave=False, disable=shown)


def batches(sequences: Sequence[Tokens], max_nodes: int, max_tokens: int) -> Iterator[list[Row]]:
    """Rows of similar length, the longest first. A batch has at most `max_tokens`, or one row."""
    rows = sorted(_rows(sequences, max_nodes), key=lambda row: -len(row.tokens))
    first = 0
    while first < len(rows):
        batch = rows[first : first + max(max_tokens // len(rows[first].tokens), 1)]
        yield batch
        first += len(batch)


def padded_tokens(rows: list[Row], model: Any) -> torch.Tensor:
    """[rows, width]. Padding comes last, where no real token attends to it."""
    width = len(rows[0].tokens)
    tokens = [row.tokens + row.tokens[-1:] * (width - len(row.tokens)) for row in rows]
    return torch.tensor(tokens, device=model.device)


def tree_mask(rows: list[Row], model: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The mask [rows, 1, width, width] that shows each node its prefix, and the positions [rows, width]."""
    width = len(rows[0].tokens)
    sees = torch.from_numpy(np.stack([_ancestors(row.parents, width) for row in rows])).to(model.device)
    mask = torch.zeros(sees.shape, dtype=model.dtype, device=model.device)
    return mask.masked_fill_(~sees, torch.finfo(model.dtype).min)[:, None], sees.sum(dim=2) - 1


def path_log_probs(
    logits: torch.Tensor, rows: list[Row], sequences: Sequence[Tokens]
) -> dict[int, np.ndarray]:
    """The log probabilities of the rows' sequences, by index. `logits` [rows, width, tokens] is used up."""
    width, logits = logits.shape[1], logits.flatten(0, 1).float()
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


def _rows(sequences: Sequence[Tokens], max_nodes: int) -> Iterator[Row]:
    """Trees of at most `max_nodes`; a longer sequence has a row to itself. A last token needs no node."""
    row = Row()
    path: list[int] = []
    # In sorted order, a sequence shares most with the one before.
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        inputs = sequences[index][:-1]
        shared = 0
        while shared < min(len(path), len(inputs)) and row.tokens[path[shared]] == inputs[shared]:
            shared += 1
        if row.paths and len(row.tokens) + len(inputs) - shared > max_nodes:
            yield row
            row, shared = Row(), 0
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
