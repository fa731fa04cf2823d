"""Reading word graphs in whichever format they have.

Each module in `graphs/` is one format. It defines `NAME` and `recognises(opening)` as a format of lists does,
and `read(lines)`, which yields each graph after its sentence's id, or after None if the file gives no ids.
"""

from collections.abc import Iterator
from io import BytesIO
from itertools import count
from types import ModuleType

from rnnlm_jax.core.files import PathLike, open_input
from rnnlm_jax.hypotheses.formats import graphs
from rnnlm_jax.hypotheses.formats.lines import Lines, files_of, modules_in
from rnnlm_jax.hypotheses.graph import Graph

_OPENFST_MAGIC_NUMBER = b"\xd6\xfd\xb2\x7e"


def read_graphs(path: PathLike, encoding: str) -> Iterator[tuple[int, Graph]]:
    """Yield (sentence id, graph). The id is the graph's position, unless the file gives one."""
    positions = count()
    formats = modules_in(graphs)
    for file in files_of(path, ".wg"):
        lines = Lines(file, encoding)
        with lines.located():
            for sentence, graph in _format_of(lines, formats).read(lines):
                yield next(positions) if sentence is None else sentence, graph


def _format_of(lines: Lines, formats: list[ModuleType]) -> ModuleType:
    with open_input(lines.path) if lines.path.is_file() else BytesIO() as stream:
        is_binary = _OPENFST_MAGIC_NUMBER in stream.read(300)
    if not is_binary:
        opening = [line for line in lines.peek(1000) if not line.lstrip().startswith("#")]
        for graph_format in formats:
            if graph_format.recognises(opening):
                return graph_format
    names = ", ".join(graph_format.NAME for graph_format in formats)
    raise lines.unknown_format("word graph", f"{names}. Give an N-best list as nbest=")
