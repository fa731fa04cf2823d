"""A tree of arrays as an Orbax checkpoint: a Zarr folder for each leaf, named by its path in the tree."""

import logging
from pathlib import Path
from typing import Any

import jax
import tensorstore


def write_tree(folder: Path, tree: Any) -> None:
    """Save arrays in the host's memory from this process alone, into a folder that does not exist yet."""
    import orbax.checkpoint as ocp  # It is slow to import, and only training writes.

    logger = logging.getLogger("absl")
    level = logger.level
    # Orbax logs dozens of lines for each save.
    logger.setLevel(logging.CRITICAL)
    try:
        process = ocp.multihost.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
        # Its default store reads the path as a URL, and so goes astray at a ?, # or %.
        handler = ocp.PyTreeCheckpointHandler(
            use_ocdbt=False, use_compression=False, multiprocessing_options=alone
        )
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            checkpointer.save(folder, args=ocp.args.PyTreeSave(tree))
    finally:
        logger.setLevel(level)


def read_tree(folder: Path, template: Any) -> Any:
    """The stored NumPy array for each leaf of `template`. Raises ValueError if one cannot be read."""

    def read_leaf(path: Any, _: Any) -> Any:
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(folder / name)}}
        return tensorstore.open(spec, read=True).result().read().result()

    return jax.tree.map_with_path(read_leaf, template)
