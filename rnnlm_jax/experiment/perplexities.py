"""Models' perplexities on an experiment's texts, and whether they compare."""

from dataclasses import dataclass
from pathlib import Path

from rnnlm_jax.lm.perplexity import Perplexity
from rnnlm_jax.lm.sentence_scores import in_units_of
from rnnlm_jax.models.loading import open_model
from rnnlm_jax.text.sentences import Sentences


@dataclass(frozen=True)
class Figures:
    """Of the model in a stage's folder."""

    perplexity: float | None = None  # on dev
    weight: float | None = None  # in a mixture, the network's


def totals_on(model_folder: Path, target: Sentences) -> Perplexity:
    model = open_model(model_folder)
    target = in_units_of(model, target)
    ids = model.vocabulary.encode(target.types)[target.select(target.lengths > 0).with_ends()]
    return Perplexity().plus(ids, next(iter(model.log10_probs([ids]))))


def vocabulary_cautions(network_folder: Path, ngram_folder: Path, dev: Sentences) -> list[str]:
    """A note if the two models know different words, as they may if the network was trained elsewhere."""
    network, ngram = (set(open_model(folder).vocabulary.words) for folder in (network_folder, ngram_folder))
    if network == ngram:
        return []
    return [
        f"The network knows {len(network):,} words and the n-grams {len(ngram):,}, and of dev they lack "
        f"{unknown_tokens(dev, network):,} and {unknown_tokens(dev, ngram):,} tokens. Perplexities leave "
        "those out, so the network's, the n-grams' and the mixtures' do not compare. BLEU does."
    ]


def unknown_tokens(text: Sentences, known: set[str]) -> int:
    return sum(text.types[word] not in known for word in text.ids.tolist())
