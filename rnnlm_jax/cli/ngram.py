"""Build an n-gram language model.

usage: rnnlm-ngram [key=value ...]

  rnnlm-ngram task=ptb out=kn5
  rnnlm-ngram data.train=train.txt data.test=test.txt ngram.order=3 arpa=model.arpa
  rnnlm-ngram -m task=ptb ngram.order=3,4,5 out=my-sweep

  task=               demo, tourist, ptb, xerox, btec, pydocs, europarl or europarl_small
  data.train=         your text, or - for a pipe; this and the other data.* keys are as in rnnlm-train
  ngram.order=        the longest n-gram (default: 5)
  ngram.smoothing=    modified_kneser_ney (the default), kneser_ney, kneser_ney_backoff, witten_bell,
                      jelinek_mercer, good_turing, absolute_discounting, additive or additive_plain
  ngram.min_counts=   drop rarer n-grams, order by order: [1,1,2] drops singletons from order 3 on
  ngram.discount=     fix the one discount of Kneser-Ney or absolute discounting
  ngram.delta=        what additive smoothing adds (default: 1)
  vocabulary=         a file of the words to know; or a model whose words to use, to compare and mix the two
  memory=             the most to use, such as 2G; the rest is sorted on disk (default: half of what is free)
  arpa=               also write this ARPA file (.gz too)
  out=                the model's folder (default: a new one under outputs/)
  overwrite=true      replace another model in out= or arpa="""

from dataclasses import dataclass, field

from rnnlm_jax.cli import train
from rnnlm_jax.cli.app import run_command
from rnnlm_jax.cli.command_line import read_command_line
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose, typed_values
from rnnlm_jax.core.files import user_path
from rnnlm_jax.models.loading import holds_model, load
from rnnlm_jax.ngram.config import NgramConfig, memory_budget
from rnnlm_jax.text.config import DataConfig


@dataclass
class NgramKeys:
    # The first two are here so that a mistyped key can be matched with them.
    task: str | None = None
    data: DataConfig = field(default_factory=DataConfig)
    ngram: NgramConfig = field(default_factory=NgramConfig)
    vocabulary: str | None = None
    memory: str | None = None
    arpa: str | None = None
    out: str | None = None
    overwrite: bool = False


def read_keys(arguments: list[str]) -> NgramKeys:
    typed = zip(arguments, (next(iter(typed_values([argument]))) for argument in arguments), strict=True)
    text_arguments = [argument for argument, key in typed if key == "task" or key.startswith("data.")]
    keys = compose(
        "ngram", NgramKeys(), [argument for argument in arguments if argument not in text_arguments]
    )
    # The trainer's own reading of these keys, so that a task means the same text to both.
    keys.data = train.read_keys(text_arguments).data
    return keys


def _run(arguments: list[str]) -> None:
    line = read_command_line("ngram", NgramKeys(), arguments)
    if line.multirun:
        from rnnlm_jax.cli.sweep import sweep  # Its report needs Matplotlib, which is slow to import.

        return sweep("ngram", NgramKeys(), line)
    keys = read_keys(line.arguments)
    line.show_if_asked(keys, without=["task"])
    keys.ngram.check()
    memory_budget(keys.memory)
    from rnnlm_jax.ngram.run import train_ngram  # Numba is slow to import.

    words = keys.vocabulary
    vocabulary = load(words) if words is not None and holds_model(user_path(words)) else words
    with destination(keys.out, "ngram") as out:
        result = train_ngram(
            keys.data,
            keys.ngram,
            out.folder,
            arpa=keys.arpa,
            vocabulary=vocabulary,
            memory=keys.memory,
            overwrite=keys.overwrite,
        )
        print(f"Model:                 order {keys.ngram.order}, {keys.ngram.smoothing}")
        print(f"N-grams by order:      {' / '.join(f'{count:,}' for count in result.ngrams)}")
        if result.weights:
            print(f"Weights by order:      {' / '.join(f'{weight:.4f}' for weight in result.weights)}")
        if result.valid is not None:
            print(f"Validation perplexity: {result.valid}")
        if result.test is not None:
            print(f"Test perplexity:       {result.test}")
        out.show("Model folder:         ", result.folder)
        if keys.arpa is not None:
            print(f"ARPA file:             {keys.arpa}")


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
