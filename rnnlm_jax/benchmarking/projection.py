"""A projection of how training scales over H100s, from a compiled step's counts. It is no measurement."""

from typing import Any

from rnnlm_jax.benchmarking.targets import GPUS_ON_A_HOST

# NVIDIA's published rates for one H100 SXM: dense matmuls, NVLink one way, and a 400 Gb/s InfiniBand adapter.
_FLOPS_PER_SECOND = {"bfloat16": 989e12, "float32": 67e12}
_NVLINK_BYTES_PER_SECOND, _INFINIBAND_BYTES_PER_SECOND = 450e9, 50e9
# A measured step of 16,384 tokens on one H100, less its FLOPs at that rate, over its launches.
_LAUNCH_SECONDS = 6e-6


def projected_scaling(row: dict[str, Any], alone: dict[str, Any]) -> float:
    """How many times the words/s of the row `alone`, which has one GPU, the `row` would have."""
    return float(_projected_speed(row) / _projected_speed(alone))


def _projected_speed(row: dict[str, Any]) -> float:
    """Nothing overlaps here, and beyond one host all bytes go by InfiniBand. Latencies are left out."""
    link = _NVLINK_BYTES_PER_SECOND if row["devices"] <= GPUS_ON_A_HOST else _INFINIBAND_BYTES_PER_SECOND
    seconds = row["launches_per_step"] * _LAUNCH_SECONDS + row["received_bytes_per_step"] / link
    seconds += row["flops_per_step"] / _FLOPS_PER_SECOND[row["precision"]]
    return float(row["tokens_per_step"] / seconds)
