"""Reading and adding many short stretches of a flat array. One that leaves the array is passed over."""

from jax import Array, lax

_MODE = lax.GatherScatterMode.FILL_OR_DROP


def take_windows(array: Array, starts: Array, length: int) -> Array:
    """[..., length], from `starts` [...]; zeros where passed over."""
    numbers = lax.GatherDimensionNumbers((starts.ndim,), (), (0,))
    return lax.gather(array, starts[..., None], numbers, (length,), mode=_MODE, fill_value=0)


def add_windows(array: Array, starts: Array, values: Array) -> Array:
    """`values` is [..., length]. Stretches may overlap."""
    numbers = lax.ScatterDimensionNumbers((starts.ndim,), (), (0,))
    return lax.scatter_add(array, starts[..., None], values, numbers, mode=_MODE)
