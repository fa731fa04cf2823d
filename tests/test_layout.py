import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import rnnlm_jax

ROOT = Path(__file__).parent.parent


def imports_of(file):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, file
            yield from (f"{node.module}.{name.name}".split(".") for name in node.names)
        elif isinstance(node, ast.Import):
            yield from (name.name.split(".") for name in node.names)


def test_packages_import_only_from_those_above_them_in_the_documented_layout():
    table = (ROOT / "docs/method.md").read_text(encoding="utf-8").partition("| In `rnnlm_jax/` |")[2]
    layers = re.findall(r"`(\w+)", "".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    package = ROOT / "rnnlm_jax"
    for file in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = file.relative_to(package).parts[0].removesuffix(".py")
        for top, *rest in imports_of(file):
            assert top != "rnnlm_jax" or rest[0] in layers[: layers.index(own) + 1], (file, rest)
            assert top != "unittest", file
            assert top not in ("hydra", "omegaconf") or own == "cli", file


def test_no_modules_import_each_other_in_a_circle():
    files = {
        file.relative_to(ROOT).with_suffix("").parts: file for file in (ROOT / "rnnlm_jax").rglob("*.py")
    }
    graph = {
        module: {tuple(parts[:end]) for parts in imports_of(file) for end in (-1, None)} & set(files)
        for module, file in files.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(files)


def test_the_reference_lists_the_public_api():
    reference = (ROOT / "docs/python.md").read_text(encoding="utf-8").partition("| Name |")[2]
    assert [name for name in rnnlm_jax.__all__ if f"`{name}" not in reference] == []
    listed = re.findall(r"^\| `(\w+)", reference, re.MULTILINE)
    assert len(listed) > 20 and set(listed) <= set(rnnlm_jax.__all__)


@pytest.mark.parametrize("name", rnnlm_jax.__all__)
def test_every_public_name_has_a_docstring_in_its_source(name):
    """`__doc__` would not do, since a dataclass is given one."""
    (definition,) = ast.parse(inspect.getsource(getattr(rnnlm_jax, name))).body
    assert ast.get_docstring(definition)


def test_the_package_has_a_version_and_lists_its_names():
    assert re.match(r"\d+\.\d+", rnnlm_jax.__version__)
    assert {"__version__", *rnnlm_jax.__all__} <= set(dir(rnnlm_jax))
