"""Gathering and scattering many short slices of a flat array. A slice that is out of bounds is dropped."""

from jax import Array, lax

_MODE = lax.GatherScatterMode.FILL_OR_DROP


def take_windows(array: Array, starts: Array, length: int) -> Array:
    """The slices [..., length] that begin at `starts` [...], with zeros for any that is out of bounds."""
    dimensions = lax.GatherDimensionNumbers((starts.ndim,), (), (0,))
    return lax.gather(array, starts[..., None], dimensions, (length,), mode=_MODE, fill_value=0)


def add_windows(array: Array, starts: Array, values: Array) -> Array:
    """Add `values` [..., length] to the slices that begin at `starts` [...], which may overlap."""
    dimensions = lax.ScatterDimensionNumbers((starts.ndim,), (), (0,))
    return lax.scatter_add(array, starts[..., None], values, dimensions, mode=_MODE)
