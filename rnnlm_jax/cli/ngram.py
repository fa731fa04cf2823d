"""Build an n-gram language model.

usage: rnnlm-ngram [key=value ...]

  rnnlm-ngram task=ptb out=kn5
  rnnlm-ngram data.train=train.txt data.test=test.txt ngram.order=3 arpa=model.arpa

  task=               demo, tourist, ptb, xerox, btec, pydocs, europarl or europarl_small
  data.train=         your text; this and the other data.* keys are as in rnnlm-train
  ngram.order=        the longest n-gram (default: 5)
  ngram.smoothing=    modified_kneser_ney (the default), kneser_ney, kneser_ney_backoff, witten_bell,
                      jelinek_mercer, good_turing, absolute_discounting, additive or additive_plain
  ngram.min_counts=   drop rarer n-grams, order by order: [1,1,2] drops singletons from order 3 on
  ngram.discount=     fix the one discount of Kneser-Ney or absolute discounting
  ngram.delta=        what additive smoothing adds (default: 1)
  vocabulary=         a model whose words to use, so that the two can be compared and mixed
  arpa=               also write this ARPA file (.gz too)
  out=                the model's folder (default: a new one under outputs/)"""

from dataclasses import dataclass, field

from rnnlm_jax.cli.app import run_command
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose, typed_values
from rnnlm_jax.cli.train import read_keys
from rnnlm_jax.models.loading import load
from rnnlm_jax.ngram.config import NgramConfig
from rnnlm_jax.text.config import DataConfig


@dataclass
class NgramKeys:
    # The first two are here so that a mistyped key can be matched with them.
    task: str | None = None
    data: DataConfig = field(default_factory=DataConfig)
    ngram: NgramConfig = field(default_factory=NgramConfig)
    vocabulary: str | None = None
    arpa: str | None = None
    out: str | None = None


def _run(arguments: list[str]) -> None:
    typed = zip(arguments, (next(iter(typed_values([argument]))) for argument in arguments), strict=True)
    text_arguments = [argument for argument, key in typed if key == "task" or key.startswith("data.")]
    keys = compose(
        "ngram", NgramKeys(), [argument for argument in arguments if argument not in text_arguments]
    )
    keys.ngram.check()
    # The trainer's own reading of these keys, so that a task means the same text to both.
    data = read_keys(text_arguments).data
    from rnnlm_jax.ngram.run import train_ngram  # Numba is slow to import.

    vocabulary_model = None if keys.vocabulary is None else load(keys.vocabulary)
    with destination(keys.out, "ngram") as out:
        result = train_ngram(data, keys.ngram, out.folder, arpa=keys.arpa, vocabulary=vocabulary_model)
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
