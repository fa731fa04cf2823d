"""Compile the kernels into an object file that needs nothing of Numba. `loading` runs this module."""

import gc
import os
import sys
import threading
from pathlib import Path

from filelock import FileLock
from llvmlite import binding as llvm  # type: ignore[import-untyped]

from rnnlm_jax.neural.kernels import loading, signatures
from rnnlm_jax.neural.kernels.all_reduce import all_reduce_kernel
from rnnlm_jax.neural.kernels.attention import attention_kernel
from rnnlm_jax.neural.kernels.call_frame import compile_handler
from rnnlm_jax.neural.kernels.embeddings import (
    look_up_kernel,
    sum_embeddings_kernel,
    update_embeddings_kernel,
)
from rnnlm_jax.neural.kernels.matmul import matmul_kernel
from rnnlm_jax.neural.kernels.recurrence import recurrence_kernel
from rnnlm_jax.neural.kernels.softmax import softmax_kernel
from rnnlm_jax.neural.kernels.words import words_kernel

_KERNELS = (
    (signatures.WORDS, words_kernel),
    (signatures.LOOK_UP, look_up_kernel),
    (signatures.SUM_EMBEDDINGS, sum_embeddings_kernel),
    (signatures.UPDATE_EMBEDDINGS, update_embeddings_kernel),
    (signatures.ALL_REDUCE, all_reduce_kernel),
    (signatures.RECURRENCE, recurrence_kernel),
    (signatures.MATMUL, matmul_kernel),
    (signatures.SOFTMAX, softmax_kernel),
    (signatures.ATTENTION, attention_kernel),
)


def object_code() -> bytes:
    """Machine code that exports a handler under each signature's name."""
    machine = loading.target_machine()
    module = llvm.parse_assembly("")
    for signature, kernel in _KERNELS:
        module.link_in(compile_handler(signature, kernel))
    # Internal functions are dropped once they are inlined.
    exported = {signature.name for signature, _ in _KERNELS}
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name not in exported:
            symbol.linkage = "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The loops are vectorised and unrolled by hand, and doing more only takes time.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    # Loading code with an unknown symbol would abort the process.
    needed = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    if unknown := set(needed) - {"logf", "sqrtf", "sqrt", "sched_yield", "usleep"}:
        raise RuntimeError(f"the kernels call into Numba's runtime: {', '.join(sorted(unknown))}")
    return machine.emit_object(module)


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(path: Path) -> None:
    gc.disable()  # collecting Numba's many small objects is a good part of this short process's time
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with FileLock(path.with_suffix(".lock")):
        if loading.read_object(path) is None:
            loading.write_object(path, object_code())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
