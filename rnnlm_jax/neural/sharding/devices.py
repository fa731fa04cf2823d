"""Finding devices. A CPU gets one a core, since XLA's own threads add little to small matmuls."""

from contextlib import suppress
from typing import Any

import jax

from rnnlm_jax.core.errors import UserError, require_range
from rnnlm_jax.core.machine import usable_cores

MAX_DEVICES = 65_536
MAX_CPU_DEVICES = 256


def offer_cpu_devices(wanted: int | None) -> None:
    """Have JAX make a CPU device for each core, or more if `wanted`, unless the user has set a number."""
    require_range("devices", wanted, 1, MAX_DEVICES)
    if jax.config.values["jax_num_cpu_devices"] < 0:
        # The number is fixed once JAX has run anything.
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(max(usable_cores(), wanted or 1), MAX_CPU_DEVICES))


def default_platform() -> str:
    """`cpu`, `gpu` or `tpu`. This starts JAX."""
    try:
        return jax.default_backend()
    # JAX fails an assertion if it has no plugin for any of JAX_PLATFORMS.
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"JAX cannot start its devices, with JAX_PLATFORMS={jax.config.values['jax_platforms'] or ''}: "
            f"{str(error).rstrip('.') or 'it finds none'}. Install the extra cuda or tpu and check the "
            "driver, or set JAX_PLATFORMS=cpu."
        ) from error


def local_devices(wanted: int | None = None) -> list[Any]:
    """This process's devices: exactly `wanted`, or else all."""
    offer_cpu_devices(wanted)
    return _checked_devices(wanted)


def scoring_devices(wanted: int | None) -> list[Any]:
    """As `local_devices`, but JAX's settings stay the caller's unless several devices are `wanted`."""
    return _checked_devices(wanted) if wanted in (None, 1) else local_devices(wanted)


def _checked_devices(wanted: int | None) -> list[Any]:
    platform = default_platform()
    available = jax.local_devices()
    if wanted is not None and wanted > len(available):
        advice = (
            f" For more CPU devices, up to {MAX_CPU_DEVICES}, set JAX_NUM_CPU_DEVICES before Python starts."
            if platform == "cpu"
            else ""
        )
        raise UserError(
            f"This process needs {wanted:,} devices and has {len(available)} ({available[0].device_kind}). "
            f"Lower devices=.{advice}"
        )
    return available[:wanted]
