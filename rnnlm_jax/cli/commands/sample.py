"""Print sentences drawn from a model.

usage: rnnlm-sample lm=MODEL [key=value ...]"""

import logging
from dataclasses import KW_ONLY

from rnnlm_jax.cli.destination import destination
from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.keys import part_of
from rnnlm_jax.models.config import SampleArguments
from rnnlm_jax.models.loading import as_model
from rnnlm_jax.models.sampling import sample
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.config import lm_encoding_setting

log = logging.getLogger(__name__)


class Keys(Arguments, SampleArguments):
    _: KW_ONLY
    lm_encoding: str = lm_encoding_setting()
    out: str | None = out_setting("result.json")


def run(keys: Keys) -> None:
    keys.check()
    settings = vars(part_of(keys, SampleArguments))
    drawn = sample(as_model(settings.pop("model"), keys.lm_encoding), **settings)
    with destination(keys.out, "sample", None) as out, OutputFolder(out.folder, "sample") as folder:
        sentences = []
        for sentence in drawn:
            print(sentence, file=out.stdout)
            sentences.append(sentence)
        folder.commit({**settings, "sentences": sentences})
    if out.is_kept:
        log.info(f"{keys.count:,} sentences, also in {folder.path}")
