"""Settings of rescoring, and of tuning its weights."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.errors import require
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.settings import Settings, required, section, setting
from rnnlm_jax.hypotheses.config import DecoderOutput
from rnnlm_jax.lm.protocols import ScorerSource
from rnnlm_jax.metrics.config import MetricOptions, metric_options_section
from rnnlm_jax.text.config import lm_encoding_setting, source_setting
from rnnlm_jax.text.coverage import TextOptions, text_options_section
from rnnlm_jax.text.sources import Text
from rnnlm_jax.tuning.config import TuneConfig

MAX_HISTORY = 100
GRAPH_SUFFIXES = {"thot": ".wg", "htk": ".slf"}


class SearchConfig(Settings, prefix="search."):
    """The bounds on rescoring whole word graphs: the `search.*` keys.

    None lifts a bound. With all four lifted the result is exact, and may take exponential memory.

    Example:
        >>> output, search = rnnlm_jax.DecoderOutput(graphs="lattice.slf"), rnnlm_jax.SearchConfig(beam=5)
        >>> result = rnnlm_jax.rescore(output, "out", lms=["my-ngram"], weights="weights.txt", search=search)
        >>> (result.folder / "first.txt").read_text(), (result.folder / "best.txt").read_text()
        ('we need a room quiet .\\n', 'we need a quiet room .\\n')
    """

    history: int | None = setting(
        20, "Paths into a state merge if this many last words agree.", low=1, high=MAX_HISTORY
    )
    beam: int | None = setting(10, "The most histories to keep for one state.", low=1, high=10**9)
    width: float | None = setting(
        1.5,
        "A history is dropped if it is so far behind its state's best, in log10 at the models' weights.",
        low=0,
    )
    max_states: int | None = setting(
        200_000, "The most states of a graph once it is split by history.", low=1
    )


class _ListArguments(Arguments):
    output: DecoderOutput = section(DecoderOutput, "The N-best lists or word graphs.")
    _: KW_ONLY
    lms: Sequence[ScorerSource] = setting(
        (), "Models of any kind. Each adds a feature.", key="lm", is_input=True
    )
    weights: Text | None = setting(
        None,
        "A folder of tuned weights, a moses.ini, a joshua.config or a file of weights. Tuning starts from "
        "them. By default, the decoder's ranking.",
        is_input=True,
    )
    options: MetricOptions = metric_options_section()
    lm_encoding: str = lm_encoding_setting()
    text_options: TextOptions = text_options_section()
    source: Text | None = source_setting()


class RescoreArguments(_ListArguments):
    out: PathLike | None = out_setting(
        "nbest.txt, best.txt, first.txt (the decoder's choices) and result.json"
    )
    _: KW_ONLY
    refs: Sequence[Text] | None = setting(
        None, "References, to measure BLEU and error rates against.", is_input=True
    )
    write_graphs: bool = setting(False, "Also write the graphs.")
    graph_format: str = setting("thot", "That of the written graphs.", choices=tuple(GRAPH_SUFFIXES))
    search: SearchConfig | None = setting(
        None,
        "If given, the models score whole graphs within these bounds, and the lists are drawn afterwards.",
        section=SearchConfig,
        key="search.",
    )

    def check(self) -> None:
        super().check()
        has_graphs = self.output.graphs is not None
        require(has_graphs or not self.write_graphs, "write_graphs", "true", "left out without graphs=")
        is_used = self.write_graphs or self.graph_format == "thot"
        require(is_used, "graph_format", self.graph_format, "given with write_graphs=true")


class TuneArguments(_ListArguments):
    refs: Sequence[Text] = required("[FILE]", "The references.")
    out: PathLike | None = out_setting("the weights")
    _: KW_ONLY
    config: TuneConfig = section(TuneConfig, "The objective, and which weights to tune.")
