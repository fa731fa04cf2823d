"""Print sentences drawn from a model.

usage: rnnlm-sample lm=MODEL [key=value ...]

  lm=            a run folder, an n-gram model, an ARPA file or a mixture
  count=         how many sentences (default: 10)
  seed=          the same seed gives the same sentences (default: 1)
  temperature=   below 1 favours likely words, and 0 always takes the likeliest (default: 1)
  prefix=        words that each sentence starts with, such as prefix="I would like"
  max_words=     cut a sentence after this many drawn words (default: 200)
  out=           where to write result.json (default: a new folder under outputs/)"""

import logging
from dataclasses import asdict, dataclass, field

from rnnlm_jax.cli.app import given, run_command
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose
from rnnlm_jax.core.output import OutputFolder
from rnnlm_jax.models.loading import as_model
from rnnlm_jax.models.sampling import sample

log = logging.getLogger(__name__)


@dataclass
class ModelKeys:
    lm_encoding: str = "utf-8"


@dataclass
class SampleKeys:
    lm: str | None = None
    count: int = 10
    seed: int = 1
    temperature: float = 1.0
    prefix: str = ""
    max_words: int = 200
    data: ModelKeys = field(default_factory=ModelKeys)
    out: str | None = None
    overwrite: bool = False


def _run(arguments: list[str]) -> None:
    keys = compose("sample", SampleKeys(), arguments)
    settings = {
        name: value for name, value in asdict(keys).items() if name not in ("lm", "data", "out", "overwrite")
    }
    drawn = sample(as_model(given(keys.lm, "lm=MODEL"), keys.data.lm_encoding), **settings)
    with destination(keys.out, "sample", None) as out, OutputFolder(out.folder, "sample") as folder:
        sentences = []
        for sentence in drawn:
            print(sentence, file=out.stdout)
            sentences.append(sentence)
        folder.commit({**settings, "sentences": sentences})
    if out.is_kept:
        log.info(f"{keys.count:,} sentences, also in {folder.path}")


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
