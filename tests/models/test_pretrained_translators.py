"""`hf:` encoder-decoder models, beside their own loss on one pair at a time."""

import io
import json
import math
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from rnnlm_jax import UserError
from rnnlm_jax.models.pretrained import PretrainedModel, PretrainedTranslator, open_pretrained
from tests.helpers import write_files

torch = pytest.importorskip("torch", reason="needs the hf extra")
transformers = pytest.importorskip("transformers", reason="needs the hf extra")
pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")

LETTERS = "abcdef"
PIECES = ["<s>", "<pad>", "</s>", "<unk>", "▁", *LETTERS, *(f"▁{letter}" for letter in LETTERS)]
CONTEXT = 24
BART = {"d_model": 16, "max_position_embeddings": CONTEXT, "init_std": 0.5} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 16))
}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}


def sentencepiece_file(name, words):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(LETTERS)] * 9),
        model_writer=model,
        model_type="word" if words else "char",
        hard_vocab_limit=False,
        minloglevel=2,
    )
    Path(name).write_bytes(model.getvalue())
    return name


def new_tokenizer(family):
    ids = {piece: number for number, piece in enumerate(PIECES)}
    if family == "nllb":
        return transformers.NllbTokenizer(ids, [("▁", letter) for letter in LETTERS])
    if family in ("marian", "multi-marian", "m2m100"):
        codes = {">>fra<<": len(ids), ">>swa<<": len(ids) + 1} if family == "multi-marian" else {}
        Path("vocab.json").write_text(json.dumps(ids | codes))
        source, target = sentencepiece_file("source.spm", False), sentencepiece_file("target.spm", True)
        if family == "m2m100":
            return transformers.M2M100Tokenizer("vocab.json", target)
        return transformers.MarianTokenizer(source, target, "vocab.json")
    scored = [(piece, -1.0) for piece in PIECES]
    if family == "t5":
        return transformers.T5Tokenizer([scored[1], scored[2], scored[3], *scored[4:]], extra_ids=0)
    return (transformers.MBartTokenizer if family == "mbart" else transformers.MBart50Tokenizer)(scored)


def saved(family):
    tokenizer = new_tokenizer(family)
    kind = {"multi-marian": "marian", "nllb": "m2m_100", "m2m100": "m2m_100", "mbart50": "mbart"}.get(
        family, family
    )
    pad, end = tokenizer.pad_token_id, tokenizer.eos_token_id
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=250,
        pad_token_id=pad,
        eos_token_id=end,
        decoder_start_token_id=pad if kind in ("marian", "t5") else end,
        **(T5 if kind == "t5" else BART),
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    model.save_pretrained(family)
    tokenizer.save_pretrained(family)
    return model, tokenizer


def plain_log10_probs(model, tokenizer, source, target):
    """The terms of the model's own loss, without that of a language's code."""
    inputs = tokenizer(source, text_target=target, return_tensors="pt")
    with torch.no_grad():
        output = model(**inputs)
    labels = inputs["labels"][0]
    terms = output.logits[0].log_softmax(-1)[range(len(labels)), labels]
    assert -terms.mean() == pytest.approx(output.loss.item(), rel=1e-5)
    marks = set(tokenizer(text_target="")["input_ids"]) - {tokenizer.eos_token_id}
    return terms[[label not in marks for label in labels.tolist()]].numpy() / math.log(10)


@pytest.mark.parametrize(
    ("family", "options", "prefix", "languages"),
    [
        ("marian", "", "", None),
        ("multi-marian", "@to:swa", ">>swa<< ", None),
        ("t5", "@prefix:fade bed", "fade bed ", None),
        ("nllb", "@from:fra_Latn@to:swh_Latn", "", ("fra_Latn", "swh_Latn")),
        ("m2m100", "@to:sw@from:fr", "", ("fr", "sw")),
        ("mbart", "@from:fr_XX@to:ro_RO", "", ("fr_XX", "ro_RO")),
        ("mbart50", "@from:fr_XX@to:sw_KE", "", ("fr_XX", "sw_KE")),
    ],
)
def test_scores_equal_the_models_own_loss(family, options, prefix, languages):
    model, tokenizer = saved(family)
    if languages:
        tokenizer.src_lang, tokenizer.tgt_lang = languages
    generator = np.random.default_rng(0)
    sources = generator.choice(["a b", "f e d c", ""], 30).tolist()
    hypotheses = [
        " ".join(generator.choice(list("abc"), size)) for size in [0, *generator.integers(1, 9, 29)]
    ]
    expected = [
        plain_log10_probs(model, tokenizer, (prefix + source).strip(), hypothesis).sum()
        for source, hypothesis in zip(sources, hypotheses, strict=True)
    ]
    ours, encodings = open_pretrained(f"hf:{family}{options}"), []
    assert ours._scorer.shares_prefixes
    ours._model.get_encoder().register_forward_hook(lambda *_: encodings.append(1))
    assert ours.score_pairs(sources, hypotheses) == pytest.approx(expected, abs=1e-3)
    assert len(encodings) == 3
    ours._scorer.shares_prefixes, ours._scorer._batch_tokens = False, 30
    assert ours.score_pairs(sources, hypotheses) == pytest.approx(expected, abs=1e-3)


def test_a_model_whose_positions_cannot_be_set_fails_the_check_for_trees(monkeypatch):
    saved("marian")
    monkeypatch.setattr("rnnlm_jax.models.translation_scoring._POSITION_AXES", {})
    assert not open_pretrained("hf:marian")._scorer.shares_prefixes


def test_lines_have_the_targets_tokens_and_an_empty_one_has_none():
    model, tokenizer = saved("marian")
    ours = open_pretrained("hf:marian")
    lines, scores = ours.score_lines("a b\n\nc", True, ["d", "e", "f"])
    assert lines.tokens == [["▁a", "▁b", "</s>"], [], ["▁c", "</s>"]] and lines.lengths.tolist() == [3, 0, 2]
    expected = [plain_log10_probs(model, tokenizer, *pair) for pair in (("d", "a b"), ("f", "c"))]
    assert scores == pytest.approx(np.concatenate(expected), abs=1e-4)
    assert ours.score_pairs([], []).shape == (0,)
    with pytest.raises(UserError, match="1 sources for 2 sentences"):
        ours.score_pairs(["a"], ["a", "b"])


@pytest.mark.parametrize(
    ("source", "target"), [("a b " * 4, "c d e " * 5), ("a b " * 5, "c"), ("a " * 6, "")]
)
def test_a_pair_beyond_the_context_is_scored_in_halves(source, target, caplog):
    model, tokenizer = saved("marian")
    half = plain_log10_probs(model, tokenizer, source.strip(), target.strip())
    found = open_pretrained("hf:marian").score_pairs([f"{source} {source}"], [f"{target} {target}"])
    assert found == pytest.approx([half[:-1].sum() + half.sum()], abs=1e-3)
    assert "scores longer pairs in parts" in caplog.text


def test_t5_small(caplog):
    name, prefix = "google-t5/t5-small", "translate English to French:"
    try:
        ours = open_pretrained(f"hf:{name}@prefix:{prefix}")
    except UserError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        pytest.skip(f"{name} cannot be downloaded")
    source, hypotheses = (
        "The house is small.",
        ["La maison est petite.", "La maison est grande.", "La petite"],
    )
    expected = [
        plain_log10_probs(ours._model, ours._tokenizer, f"{prefix} {source}", text).sum()
        for text in hypotheses
    ]
    assert ours.score_pairs([source] * 3, hypotheses) == pytest.approx(expected, abs=1e-3)
    assert ours._scorer.shares_prefixes and expected[0] > -1 > expected[1] and "may need" not in caplog.text
    open_pretrained(f"hf:{name}")
    assert "add a prefix such as @prefix:translate English to" in caplog.text


def test_its_options_are_pickled_and_change_its_fingerprint():
    saved("t5")
    first, other = (open_pretrained(f"hf:t5@prefix:{prefix}") for prefix in ("a b", "c"))
    copy = pickle.loads(pickle.dumps(first))
    assert isinstance(copy, PretrainedTranslator) and copy.path == Path("t5").absolute()
    assert copy.fingerprint() == first.fingerprint() != other.fingerprint()
    with pytest.raises(UserError, match="only beside its source"):
        PretrainedModel("hf:t5")


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("nllb", "", "needs @from:CODE@to:CODE after its name"),
        ("nllb", "@from:eng_Latn@to:sw", "such as swe_Latn, swh_Latn"),
        ("m2m100", "@to:sw", "needs @from:CODE@to:CODE"),
        ("multi-marian", "", "needs @to:CODE after its name, from its 2 language codes, such as fra, swa"),
        ("marian", "@to:fr", "Leave out @to:fr"),
        ("marian", "@prefix:a b c d e f a b", "Shorten it"),
    ],
)
def test_wrong_options_get_a_message(family, options, message):
    saved(family)
    with pytest.raises(UserError, match=message):
        open_pretrained(f"hf:{family}{options}")


def test_the_commands_give_it_the_source(command, result_of):
    model, tokenizer = saved("marian")
    write_files(
        source_txt="a b\nf e\n",
        text_txt="c a\nb\n",
        the_list="0 ||| c a ||| f= 0 ||| 0\n1 ||| b ||| f= 0 ||| 0\n",
    )
    expected = [plain_log10_probs(model, tokenizer, *pair).sum() for pair in (("a b", "c a"), ("f e", "b"))]
    command("eval lm=hf:marian text=text.txt source=source.txt out=scores")
    assert np.loadtxt("scores/sentences.txt") == pytest.approx(expected, abs=1e-3)
    command("rescore nbest=the.list lm=hf:marian source=source.txt out=scored")
    features = re.findall(r"PretrainedTM0= (\S+)", Path("scored/nbest.txt").read_text())
    assert list(map(float, features)) == pytest.approx(expected, abs=1e-3)
    assert "Add source=FILE" in command("rescore nbest=the.list lm=hf:marian", status=2)
