"""The memory through which the CPU devices of one process meet inside the kernels."""

import numpy as np

from rnnlm_jax.neural.kernels.signatures import LINE_INTS

# A program may still be running when its owner is gone, so these few cache lines are never freed.
_allocated: list[np.ndarray] = []


def new_meeting_address(devices: int) -> np.ndarray:
    """The address of a zeroed cache line for the barrier and one for each device, as two int32s.

    Programs take it as an argument, so that the compilation cache holds no address.
    """
    _allocated.append(np.zeros((devices + 2) * LINE_INTS, np.int32))
    address = _allocated[-1].ctypes.data
    high, low = divmod(address + -address % (4 * LINE_INTS), 1 << 31)
    return np.array([low, high], np.int32)
