"""Libraries that are installed only on request."""

from importlib.util import find_spec

from rnnlm_jax.core.errors import UserError


def require_extra(extra: str, use: object, *modules: str) -> None:
    """Refuse that `use` unless the `modules` of that `extra` can be imported."""
    if not all(map(find_spec, modules)):
        raise UserError(f'{use} needs {" and ".join(modules)}. In the clone, run: pip install ".[{extra}]"')
