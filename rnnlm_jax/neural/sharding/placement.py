"""Moving arrays between the host, where rows are in word order, and the devices that share them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rnnlm_jax.neural.sharding.collectives import AXIS, Collectives
from rnnlm_jax.neural.sharding.row_split import RowSplit, even_split

SHARDED, REPLICATED = PartitionSpec(AXIS), PartitionSpec()

# An optimiser's state for an array ends in that array's name, and so is split with it.
_BY_WORD = ("input_rows", "output_rows", "output_bias", "input_squares", "output_squares")
_BY_STREAM = "streams"
# Tables go from host to host in pieces, so that no device ever holds a whole one.
_PIECE_BYTES = 1 << 26
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Each device has a core's worth of work, so splitting it further only adds hand-overs between threads.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
}
# Independent kernels may overlap, so the word layer fills the gaps between a recurrence's small ones.
_GPU_OPTIONS = {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"}
COMPILER_OPTIONS: dict[str, dict[str, Any]] = {"cpu": _CPU_OPTIONS, "gpu": _GPU_OPTIONS}


class Placement:
    """Shards the vocabulary tables by `split` and the streams evenly, and replicates everything else."""

    def __init__(self, devices: Sequence[Any], split: RowSplit, streams: int = 0) -> None:
        self.mesh = Mesh(np.array(devices), (AXIS,))
        self.platform: str = devices[0].platform
        self.split = split
        self.collectives = Collectives(len(devices))
        self._streams = even_split(streams, len(devices))
        self._gather_piece = jax.jit(
            lambda array, first, rows: self._on_each(
                lambda shard_rows, first: self.collectives.all_gather(
                    lax.dynamic_slice_in_dim(shard_rows, first, rows)
                ),
                (SHARDED, REPLICATED),
                REPLICATED,
            )(array, first),
            static_argnums=2,
        )

    def jit(self, function: Callable[..., Any], in_specs: Any, out_specs: Any, **options: Any) -> Any:
        """Jit `function` under `shard_map`. Its gradients are local, and it must do its own collectives."""
        compiler_options = COMPILER_OPTIONS.get(self.platform)
        return jax.jit(
            self._on_each(function, in_specs, out_specs), compiler_options=compiler_options, **options
        )

    def specs(self, tree: Any) -> Any:
        return jax.tree.map_with_path(lambda path, _: SHARDED if self._split_of(path) else REPLICATED, tree)

    def shapes_on_each(self, shapes: Any) -> Any:
        def shard_shape(path: Any, leaf: Any) -> Any:
            split = self._split_of(path)
            return jax.ShapeDtypeStruct((split.rows, *leaf.shape[1:]), leaf.dtype) if split else leaf

        return jax.tree.map_with_path(shard_shape, shapes)

    def abstract(self, tree: Any, spec: PartitionSpec = REPLICATED) -> Any:
        """The shapes and shardings that `put` would give, but with `spec` for what it would replicate."""

        def placed(path: Any, leaf: Any) -> Any:
            split = self._split_of(path)
            shape = (split.devices * split.rows, *leaf.shape[1:]) if split else leaf.shape
            sharding = NamedSharding(self.mesh, SHARDED if split else spec)
            return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(leaf.dtype), sharding=sharding)

        return jax.tree.map_with_path(placed, tree)

    def put(self, tree: Any) -> Any:
        """Shard weights or a training state over the devices, from the host's arrays."""

        def put_leaf(path: Any, leaf: Any) -> Array:
            leaf = np.asarray(leaf)
            split = self._split_of(path)
            if split is None:
                return self.replicate(leaf)

            def make_shard(index: Any) -> np.ndarray:
                rows = split.words[(index[0].start or 0) // split.rows]
                padded = np.zeros((split.rows, *leaf.shape[1:]), leaf.dtype)
                leaf.take(rows, axis=0, out=padded[: len(rows)], mode="clip")
                return padded

            shape = (split.devices * split.rows, *leaf.shape[1:])
            return jax.make_array_from_callback(shape, NamedSharding(self.mesh, SHARDED), make_shard)

        return jax.tree.map_with_path(put_leaf, tree)

    def replicate(self, tree: Any) -> Any:
        return jax.tree.map(partial(self.put_as, REPLICATED), tree)

    def as_arguments(self, tree: Any) -> Any:
        """Replicated arguments for one call. In a single process, jit sends NumPy arrays faster itself."""
        return self.replicate(tree) if self.mesh.is_multi_process else tree

    def shard(self, tree: Any) -> Any:
        """Give device d the entry [d] of each array. A process sends only its own devices' entries."""
        return jax.tree.map(partial(self.put_as, SHARDED), tree)

    def fetch(self, tree: Any) -> Any:
        """The inverse of `put`. Every process must call it."""

        def fetch_leaf(path: Any, leaf: Array) -> np.ndarray:
            split = self._split_of(path)
            if split is None:
                return np.asarray(leaf)
            whole = np.empty((len(split.owner), *leaf.shape[1:]), leaf.dtype)
            if leaf.is_fully_addressable:
                for shard in leaf.addressable_shards:
                    words = split.words[(shard.index[0].start or 0) // split.rows]
                    whole[words] = np.asarray(shard.data)[: len(words)]
                return whole
            rows = min(max(_PIECE_BYTES * split.rows // leaf.nbytes, 1), split.rows)
            for first in (*range(0, split.rows - rows, rows), split.rows - rows):
                piece = np.asarray(self._gather_piece(leaf, self.replicate(np.int32(first)), rows))
                for words, shard_rows in zip(split.words, np.split(piece, split.devices), strict=True):
                    words = words[first : first + rows]
                    whole[words] = shard_rows[: len(words)]
            return whole

        return jax.tree.map_with_path(fetch_leaf, tree)

    def _on_each(self, function: Callable[..., Any], in_specs: Any, out_specs: Any) -> Any:
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )

    def put_as(self, spec: PartitionSpec, leaf: Any) -> Array:
        sharding = NamedSharding(self.mesh, spec)
        if isinstance(leaf, Array) and leaf.sharding.is_equivalent_to(sharding, leaf.ndim):
            return leaf
        leaf = np.asarray(leaf)
        return jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__)

    def _split_of(self, path: Any) -> RowSplit | None:
        name = getattr(path[-1], "name", None) if path else None
        if self.split.devices == 1 and self.split.rows == len(self.split.owner):
            return None
        if name in _BY_WORD:
            return self.split
        return self._streams if name == _BY_STREAM else None
