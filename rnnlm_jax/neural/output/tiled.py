"""The word layer as batched matmuls of fixed shapes, for accelerators.

With a step's tokens sorted by class, a class is a run of tokens as well as a run of rows. The table is cut
into blocks of rows, and a *tile* is one block against some of the tokens whose classes reach into it. Most
blocks hold rare words and need a single tile, so every block's first tile is taken from the table where it
lies. A block with more tokens than that holds is *crowded*, and has further tiles in its place, which copy
its rows.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rnnlm_jax.neural.matmul import Matmul
from rnnlm_jax.neural.output.windows import add_windows, take_windows
from rnnlm_jax.neural.output.word_layer import ExtraLogits, OutputTable, Targets, WordLayer, WordLoss
from rnnlm_jax.neural.sharding.row_split import RowSplit
from rnnlm_jax.text.classes import WordClasses


class TileShape(NamedTuple):
    rows: int = 128
    first_tokens: int = 16
    further_tokens: int = 64


TILE = TileShape()


class _Tiles(NamedTuple):
    blocks: Array  # [tiles]
    tokens: Array  # [tiles, height]: one past the last token where a tile is not full


class _Logits(NamedTuple):
    states: Array  # [tiles, height, hidden]
    rows: Array  # [tiles, width, hidden]
    values: Array  # [tiles, height, width]: -inf outside the token's class
    is_target: Array  # [tiles, height, width]
    offsets: Array  # [tiles, height]: the block's first row, less the first row of the token's class


class BlockGradient(NamedTuple):
    """The table's gradient. Of the blocks that are not crowded, it stays as the two factors of a matmul."""

    grad_logits: Array  # [blocks, height, width]
    states: Array  # [blocks, height, hidden]
    crowded: Array  # [some]: the other blocks, and then numbers past the last
    of_crowded: Array  # [some, width, hidden]
    bias: Array  # [blocks, width]


class TiledWordLayer(WordLayer):
    def __init__(
        self,
        classes: WordClasses,
        split: RowSplit,
        matmul: Matmul,
        counts: np.ndarray,
        tokens: int,
        replicated: Any = False,
    ) -> None:
        """Size the list of tiles for steps of `tokens` tokens, drawn in proportion to the words' `counts`.

        The tokens of the `replicated` classes [classes] never come here.
        """
        super().__init__(classes, split, matmul)
        self._shape = TILE
        self._replicated = replicated
        self._blocks = math.ceil(split.rows / self._shape.rows)
        self._blocks_in_a_class = int(np.diff(classes.bounds).max()) // self._shape.rows + 2
        expected = classes.totals(counts) * (tokens / counts.sum())
        usual = self._further_tiles(expected[None])
        self._usual_tiles = int(1.05 * usual + 4 * math.sqrt(usual)) + 1

    def tiles_for(self, class_counts: np.ndarray) -> int:
        """The usual number of tiles, doubled until all steps fit. The worst case would be mostly padding."""
        needed = self._further_tiles(class_counts)
        tiles = self._usual_tiles
        while tiles < needed:
            tiles *= 2
        return tiles

    def log_probs(
        self, table: OutputTable, states: Array, targets: Targets, extra: ExtraLogits | None
    ) -> Array:
        tiles = self._list_tiles(targets)
        logits = self._logits(tiles, table, states, targets, extra)
        return self._softmax(tiles, logits, len(states))[0]

    def gradients(
        self, table: OutputTable, states: Array, targets: Targets, extra: ExtraLogits | None
    ) -> tuple[WordLoss, OutputTable]:
        loss, gradient = self.block_gradient(table, states, targets, extra)
        ones = jnp.ones(len(table.rows), table.rows.dtype)
        return loss, self.descend(jax.tree.map(jnp.zeros_like, table), gradient, -ones)

    def squared_norms(self, gradient: BlockGradient) -> Array:
        """Of each row's gradient. They follow from the products of a tile's few states with each other."""
        # XLA would otherwise join this matmul with that of the logits, and copy the table to do so.
        grad_logits, states = gradient.grad_logits, jax.lax.optimization_barrier(gradient.states)
        products = self.matmul(states, states.mT)
        norms = (self.matmul(products, grad_logits) * grad_logits).sum(axis=1).clip(0)
        of_crowded = jnp.square(gradient.of_crowded).sum(axis=2)
        return norms.at[gradient.crowded].set(of_crowded, mode="drop").ravel()[: self.split.rows]

    def descend(self, table: OutputTable, gradient: BlockGradient, step_sizes: Array) -> OutputTable:
        """Subtract the gradient times each row's step size. One matmul adds to the table where it lies."""
        factors = self._in_blocks(-step_sizes)
        rows = self._in_blocks(table.rows)
        rows += self.matmul((gradient.grad_logits * factors[:, None]).mT, gradient.states)
        changes = gradient.of_crowded * _take(factors, gradient.crowded)[..., None]
        rows = rows.at[gradient.crowded].add(changes, mode="drop", unique_indices=True)
        bias = table.bias - step_sizes * gradient.bias.ravel()[: len(step_sizes)]
        return OutputTable(rows.reshape(-1, rows.shape[2])[: len(bias)], bias)

    def block_gradient(
        self, table: OutputTable, states: Array, targets: Targets, extra: ExtraLogits | None
    ) -> tuple[WordLoss, BlockGradient]:
        tiles = self._list_tiles(targets)
        logits = self._logits(tiles, table, states, targets, extra)
        log_probs, log_normalizers = self._softmax(tiles, logits, len(states))

        grad_states = jnp.zeros_like(states)
        grad_extra = jnp.zeros_like(extra.values) if extra else None
        by_kind = []
        for (_, tokens), tile_logits in zip(tiles, logits, strict=True):
            probs = jnp.exp(tile_logits.values - _take(log_normalizers, tokens)[..., None])
            grad_logits = probs - tile_logits.is_target.astype(probs.dtype)
            grad_states = grad_states.at[tokens].add(self.matmul(grad_logits, tile_logits.rows), mode="drop")
            by_kind.append(grad_logits)
            if extra and grad_extra is not None:
                grad_extra = add_windows(
                    grad_extra, _take(extra.starts, tokens) + tile_logits.offsets, grad_logits
                )

        first, further = by_kind
        owners = tiles[1].blocks
        # A block's tiles are neighbours, and the capacity is at least two tiles for each crowded block.
        places = jnp.cumsum(jnp.diff(owners, prepend=-1) > 0, dtype=jnp.int32) - 1
        places = jnp.where(owners < self._blocks, places, len(owners))
        room = min(-(-len(owners) // 2), self._blocks)
        of_tiles = self.matmul(further.mT, logits[1].states)
        # As a matmul, this sum is several times faster than with atomic additions.
        membership = (_range(room)[:, None] == places[None]).astype(of_tiles.dtype)
        of_crowded = self.matmul(membership, of_tiles.reshape(len(owners), -1))
        gradient = BlockGradient(
            first,
            logits[0].states,
            (self._blocks + _range(room)).at[places].set(owners, mode="drop"),
            of_crowded.reshape(room, *of_tiles.shape[1:]),
            first.sum(axis=1).at[owners].add(further.sum(axis=1), mode="drop"),
        )
        return WordLoss(-log_probs.sum(), grad_states, grad_extra), gradient

    def _in_blocks(self, array: Array) -> Array:
        width = self._shape.rows
        padding = [(0, self._blocks * width - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(self._blocks, width, *array.shape[1:])

    def working_floats(self, tokens: int, hidden: int) -> int:
        width, first, further = self._shape
        places = self._blocks * first + self._usual_tiles * further
        # The tiles' logits, copied states and rows, and gradients. Most are freed before the table's is made.
        tiles = places * (width + hidden) * (3.3 if self.matmul.dtype is None else 2)
        return int(max(tiles, self._blocks * width * hidden + tiles / 3))

    def _further_tiles(self, counts: np.ndarray) -> int:
        """The most further tiles that a device needs in any step, from `counts` [steps, classes]."""
        width, first, further = self._shape
        edges = np.arange(self._blocks + 1) * width
        counts, most = np.where(self._replicated, 0, counts), 0
        for bounds in self.index.bounds:
            before = np.pad(np.cumsum(np.where(np.diff(bounds) > 1, counts, 0), axis=1), ((0, 0), (1, 0)))
            first_class = np.searchsorted(bounds[1:], edges[:-1], side="right")
            end_class = np.searchsorted(bounds[:-1], edges[1:])
            tokens = before[:, end_class] - before[:, first_class]
            tiles = np.where(tokens > first, np.ceil(tokens / further), 0)
            most = max(most, int(tiles.sum(axis=1).max()), 2 * int((tokens > first).sum(axis=1).max()))
        return most

    def _list_tiles(self, targets: Targets) -> tuple[_Tiles, _Tiles]:
        """Each block's first tile, and the further ones. `_further_tiles` counts the same on the host."""
        width, first, further = self._shape
        bounds = targets.bounds
        tokens, classes = len(targets.rows), len(self.classes)
        has_work = (targets.classes >= 0) & (_take(jnp.diff(bounds), targets.classes) > 1)
        labels, order = jax.lax.sort_key_val(jnp.where(has_work, targets.classes, classes), _range(tokens))
        blocks = _range(self._blocks)
        before_class = _search(labels, _range(classes + 1))
        begins = _take(before_class, _search(bounds[1:], blocks * width, "right"))
        ends = _take(before_class, _search(bounds[:-1], (blocks + 1) * width))
        is_crowded = ends - begins > first

        def listed(blocks: Array, starts: Array, height: int) -> _Tiles:
            places = starts[:, None] + _range(height)[None]
            return _Tiles(
                blocks, jnp.where(places < _take(ends, blocks)[:, None], _take(order, places), tokens)
            )

        counts = jnp.where(is_crowded, -(-(ends - begins) // further), 0)
        totals = jnp.cumsum(counts)
        numbers = _range(targets.capacity.tiles)
        owners = _search(totals, numbers, "right")
        starts = _take(begins - (totals - counts) * further, owners) + numbers * further
        # Past the list's end, a tile starts after its block's last token and so is empty.
        starts = jnp.where(owners < self._blocks, starts, tokens)
        return listed(blocks, jnp.where(is_crowded, tokens, begins), first), listed(owners, starts, further)

    def _logits(
        self,
        tiles: tuple[_Tiles, _Tiles],
        table: OutputTable,
        states: Array,
        targets: Targets,
        extra: ExtraLogits | None,
    ) -> list[_Logits]:
        width = self._shape.rows
        whole = OutputTable(self._in_blocks(self.matmul.cast(table.rows)), self._in_blocks(table.bias))
        copied = OutputTable(*(_take(array, tiles[1].blocks) for array in whole))
        class_starts, class_ends = (_take(targets.bounds, targets.classes + step) for step in (0, 1))
        logits = []
        for (blocks, tokens), (rows, bias) in zip(tiles, (whole, copied), strict=True):
            tile_states = _take(self.matmul.cast(states), tokens)
            values = self.matmul(tile_states, rows.mT) + bias[:, None]
            offsets = blocks[:, None] * width - _take(class_starts, tokens)
            if extra:
                values += take_windows(extra.values, _take(extra.starts, tokens) + offsets, width)
            row = blocks[:, None, None] * width + _range(width)[None, None]
            start, end, target = (
                _take(a, tokens)[..., None] for a in (class_starts, class_ends, targets.rows)
            )
            in_class = (tokens < len(states))[..., None] & (row >= start) & (row < end)
            values = jnp.where(in_class, values, -jnp.inf)
            logits.append(_Logits(tile_states, rows, values, in_class & (row == target), offsets))
        return logits

    def _softmax(
        self, tiles: tuple[_Tiles, _Tiles], logits: list[_Logits], count: int
    ) -> tuple[Array, Array]:
        """Each of `count` tokens' log probability, and the log of its softmax's denominator."""
        tokens, nth_blocks, sums = [], [], []
        for listed, tile_logits in zip(tiles, logits, strict=True):
            target_logits = jnp.where(tile_logits.is_target, tile_logits.values, -jnp.inf).max(axis=2)
            sums.append(
                jnp.stack([jax.nn.logsumexp(tile_logits.values, axis=2), target_logits], axis=2).reshape(
                    -1, 2
                )
            )
            tokens.append(listed.tokens.ravel())
            nth_blocks.append(-(-tile_logits.offsets.ravel() // self._shape.rows))
        # A place for each block of a token's class, and no atomic sums: a score is the same on every run.
        by_block = jnp.full((count, self._blocks_in_a_class, 2), -jnp.inf, sums[0].dtype)
        places = (jnp.concatenate(tokens), jnp.concatenate(nth_blocks))
        by_block = by_block.at[places].set(jnp.concatenate(sums), mode="drop")
        log_normalizers, target_logits = (
            jax.nn.logsumexp(by_block[..., 0], axis=1),
            by_block[..., 1].max(axis=1),
        )
        skipped = jnp.isneginf(log_normalizers)
        return jnp.where(skipped, 0.0, target_logits - log_normalizers), jnp.where(
            skipped, 0.0, log_normalizers
        )


def _range(length: int) -> Array:
    """In 32 bits, as the word index is, even where JAX's default is 64."""
    return jnp.arange(length, dtype=jnp.int32)


def _take(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="clip", wrap_negative_indices=False)


def _search(ordered: Array, values: Array, side: str = "left") -> Array:
    # The default method is a loop, with a kernel launch for each round.
    method = "compare_all" if ordered.size * values.size <= 1 << 25 else "sort"
    return jnp.searchsorted(ordered, values, side=side, method=method)
