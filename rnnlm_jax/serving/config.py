"""The arguments of `Translator` and `translate`."""

from dataclasses import KW_ONLY

from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.settings import Settings, required, setting
from rnnlm_jax.lm.protocols import ModelSource
from rnnlm_jax.models.config import DYNAMIC_RATE
from rnnlm_jax.rescoring.config import MAX_HISTORY
from rnnlm_jax.text.config import check_field, encoding_setting, field_setting, lm_encoding_setting
from rnnlm_jax.text.sources import Text

SEARCH_BEAM = 80


class TranslatorArguments(Settings):
    system: PathLike = required(
        "DIR", "A finished experiment's folder or, for `translate`, an attention model's."
    )
    _: KW_ONLY
    lm: ModelSource | None = setting(
        None, "A forward model to use inside the search, in place of rescoring.", is_input=True
    )
    beam: int | None = setting(
        None,
        f"How many hypotheses it scores for each number of covered words, by default {SEARCH_BEAM}. Or an "
        f"attention model's beam, by default 5.",
        low=1,
        high=100_000,
    )
    history: int | None = setting(
        8,
        "Its hypotheses merge if this many last words agree, or with none if all do.",
        low=1,
        high=MAX_HISTORY,
    )
    dynamic_rate: float = setting(
        DYNAMIC_RATE, "The rate at which a copy of it learns from corrections.", above=0
    )


class TranslateArguments(Arguments, TranslatorArguments):
    text: Text = required("FILE", "The text to translate, with one sentence of up to 10,000 words a line.")
    out: PathLike | None = out_setting("best.txt, which has a line for each line of the text, and nbest.txt")
    _: KW_ONLY
    corrections: Text | None = setting(
        None,
        "A corrected translation of each line, which the network learns before the next line.",
        is_input=True,
    )
    tags: Text | None = setting(None, "The text's tags, if the experiment had `tuples.tags`.", is_input=True)
    write_graphs: bool = setting(False, "Also write each sentence's word graph, as graphs/ID.wg.")
    encoding: str = encoding_setting()
    lm_encoding: str = lm_encoding_setting()
    field: int | str | None = field_setting(key="data.field")
    verbatim: bool = setting(
        False, "Take the lines as they stand, even if they look like records.", key="data.verbatim"
    )

    def check(self) -> None:
        super().check()
        check_field(self.field, "data.field")
