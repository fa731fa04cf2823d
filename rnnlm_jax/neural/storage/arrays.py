"""A tree of arrays in the host's memory as an Orbax checkpoint, of this process alone."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath


def write_tree(folder: Path, tree: Any) -> None:
    folder.mkdir(parents=True)
    with _handler() as handler:
        handler.save(epath.Path(folder), args=ocp.args.PyTreeSave(tree))
        handler.finalize(epath.Path(folder))


def read_tree(folder: Path, template: Any) -> Any:
    """The stored NumPy array for each leaf of `template`. Raises KeyError if one is not there."""

    def name(path: Any) -> str:
        return jax.tree_util.keystr(path, simple=True, separator=".")

    with _handler() as handler:
        on_host = jax.tree.map(
            lambda _: ocp.RestoreArgs(np.ndarray), handler.metadata(epath.Path(folder)).tree
        )
        tree = handler.restore(epath.Path(folder), args=ocp.args.PyTreeRestore(restore_args=on_host))
    # Matched by name, since a template may have empty fields that the checkpoint lacks.
    stored = {name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
    return jax.tree.map_with_path(lambda path, _: stored[name(path)], template)


@contextmanager
def _handler() -> Iterator[ocp.PyTreeCheckpointHandler]:
    """Unlike a `Checkpointer`, a handler renames no folder."""
    logger = logging.getLogger("absl")
    level = logger.level
    # Orbax logs dozens of lines for each save.
    logger.setLevel(logging.CRITICAL)
    process = ocp.multihost.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    # Its default store reads the path as a URL, and so goes astray at a ?, # or %.
    handler = ocp.PyTreeCheckpointHandler(
        use_ocdbt=False, use_compression=False, multiprocessing_options=alone
    )
    try:
        with closing(handler):
            yield handler
    finally:
        logger.setLevel(level)
