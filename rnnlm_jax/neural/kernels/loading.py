"""Get the kernels' machine code, from the cache or from a subprocess, and register it with JAX.

Importing Numba takes a second and over 100 MB, so only that subprocess does. NUMBA_CPU_NAME,
NUMBA_CPU_FEATURES and NUMBA_BOUNDSCHECK mean what they do in Numba, and each setting has its own cache file.
"""

import ctypes
import functools
import os
import subprocess
import sys
import threading
from importlib.metadata import version
from pathlib import Path

from llvmlite import binding as llvm  # type: ignore[import-untyped]

from rnnlm_jax.core.cache import cache_folder
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import replacing
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.neural.kernels.signatures import SIGNATURES
from rnnlm_jax.store.checksums import digest
from rnnlm_jax.store.kinds import KERNELS
from rnnlm_jax.store.manifests import read_manifest, verify, write_manifest

_OBJECT_FILE = "kernels.o"


def _settings() -> dict[str, str]:
    """The environment variables that decide what machine code is made."""
    defaults = {
        "NUMBA_CPU_NAME": llvm.get_host_cpu_name(),
        "NUMBA_CPU_FEATURES": ""
        if "NUMBA_CPU_NAME" in os.environ
        else llvm.get_host_cpu_features().flatten(),
        "NUMBA_BOUNDSCHECK": "0",
    }
    return {name: os.environ.get(name, default) for name, default in defaults.items()}


def has_fast_bfloat16() -> bool:
    """Whether bfloat16 matmuls beat float32's, as on AMD, which alone has SSE4a. On Intel they do not."""
    return {"+avx512bf16", "+sse4a"} <= set(_settings()["NUMBA_CPU_FEATURES"].split(","))


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    settings = _settings()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=settings["NUMBA_CPU_NAME"], features=settings["NUMBA_CPU_FEATURES"], jit=True
    )


def object_path() -> Path:
    """Where the cache keeps the code for these sources, this compiler and this processor."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    key = (sources, version("numba"), version("llvmlite"), llvm.get_process_triple(), _settings())
    return cache_folder("kernels") / digest(repr(key))


def write_object(folder: Path, code: bytes) -> None:
    with replacing(folder / _OBJECT_FILE) as scratch:
        scratch.write_bytes(code)
    write_manifest(folder, KERNELS, {}, [folder / _OBJECT_FILE])


def read_object(folder: Path) -> bytes | None:
    """The object code in the cache, or None if it is missing or damaged."""
    try:
        verify(folder, read_manifest(folder, KERNELS))
    except UserError:
        return None
    return (folder / _OBJECT_FILE).read_bytes()


def _start_build(path: Path) -> subprocess.Popen[str]:
    # Numba would optimise each function again in each of its callers. The build optimises once, at the end.
    numba_options = _settings() | {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.build", str(path)],
        env=os.environ | numba_options | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )


def _finish_build(build: subprocess.Popen[str]) -> None:
    assert build.stdout is not None
    # Not communicate(), which closes the standard input and so tells the build to stop.
    with build:
        last_line = build.stdout.read().strip().rpartition("\n")[2]
        if build.wait():
            raise RuntimeError(f"compiling ended with status {build.returncode}: {last_line}")


def _register(code: bytes) -> llvm.ExecutionEngine:
    """Returns the owner of the loaded code, which must live as long as JAX may call it."""
    import jax  # here, as the build has no use for it

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    for signature in SIGNATURES:
        handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(
            engine.get_function_address(signature.name)
        )
        jax.ffi.register_ffi_target(signature.name, jax.ffi.pycapsule(handler), platform="cpu")
    return engine


class Loader:
    """One attempt to load the kernels, in two steps so that other work can go on while they compile."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._build: subprocess.Popen[str] | None = None
        self._engine: llvm.ExecutionEngine | None = None
        self._failed = False
        try:
            self._path = object_path()
            if read_object(self._path) is None:
                self._build = _start_build(self._path)
        except Exception as error:
            self._give_up(error)

    def finish(self) -> bool:
        with self._lock:
            if self._engine is None and not self._failed:
                try:
                    self._engine = _register(self._object_code())
                except Exception as error:
                    self._give_up(error)
            return not self._failed

    def _object_code(self) -> bytes:
        if self._build is not None:
            _finish_build(self._build)
        if (code := read_object(self._path)) is None:
            raise RuntimeError(f"{self._path} was removed or damaged just now")
        return code

    def _give_up(self, error: Exception) -> None:
        self._failed = True
        warn(f"The CPU kernels are not available ({error}). The slower batched word layer is used.")


_loader = functools.cache(Loader)


def start_compiling() -> None:
    """Compile the kernels in the background, unless they are in the cache."""
    _loader()


def available() -> bool:
    """Wait for the kernels and register them. If that fails, warn once and return False."""
    return _loader().finish()
