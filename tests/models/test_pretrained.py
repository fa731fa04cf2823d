"""`hf:` models, beside a plain loop over one sentence at a time."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import UserError
from rnnlm_jax.models.pretrained import as_written
from tests.helpers import write_files

torch = pytest.importorskip("torch", reason="needs the hf extra")
transformers = pytest.importorskip("transformers", reason="needs the hf extra")

WORDS = ["<end>", "<unk>", *"abcdefghijklmnopqrstuvwxyz"]
SIZES = {"vocab_size": len(WORDS), "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.5}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
ARCHITECTURES = {
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 16},
    "llama": LAYERS,
    "mistral": LAYERS | {"sliding_window": 8, "num_key_value_heads": 1},
    "bloom": {"hidden_size": 16, "n_layer": 2, "n_head": 2},
    "mpt": {"d_model": 16, "n_layers": 2, "n_heads": 2},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1},
    "bert": LAYERS,
}


def saved(kind, **options):
    import tokenizers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(SIZES | ARCHITECTURES[kind] | options))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(kind)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(map(reversed, enumerate(WORDS))), "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>").save_pretrained(kind)
    return model


def plain_log10_probs(model, ids):
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([ids])).logits[0, :-1]
    return (logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]] / math.log(10)).numpy()


def ids_of(sentence):
    return [0, *map(WORDS.index, sentence.split())]


@pytest.mark.parametrize(
    ("kind", "shares"),
    [("gpt2", True), ("llama", True), ("mistral", True), ("bloom", False), ("mamba", False)],
)
def test_scores_equal_those_of_a_plain_loop(kind, shares):
    model = saved(kind)
    generator = np.random.default_rng(0)
    sentences = [" ".join(generator.choice(list("abc"), size)) for size in generator.integers(1, 16, 60)]
    ours = rnnlm_jax.load(f"hf:{kind}")
    assert ours._scorer.shares_prefixes == shares
    ours._scorer._batch_tokens = 200
    expected = [plain_log10_probs(model, ids).sum() for ids in [*map(ids_of, sentences), [0, 0]]]
    assert ours.score([*sentences, ""]) == pytest.approx(expected, abs=1e-3)
    by_token = plain_log10_probs(model, ids_of(sentences[0]))
    assert [score for score, _, _ in ours.full_scores(sentences[0])] == pytest.approx(by_token, abs=1e-3)
    assert ours.perplexity(sentences[0]) == pytest.approx(10 ** -by_token.mean(), rel=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_self_check_decides_alike_in_a_gpus_precisions(dtype):
    from rnnlm_jax.models.transformer_scoring import TokenScorer

    for kind, shares in [("gpt2", True), ("llama", True), ("mpt", False), ("bloom", False)]:
        assert TokenScorer(saved(kind).to(dtype), kind).shares_prefixes == shares
    # Small weights make the look ahead no larger than rounding errors.
    with pytest.raises(UserError, match="Give a causal model"):
        TokenScorer(saved("bert", initializer_range=0.2).to(dtype), "bert")


def test_text_beyond_the_context_is_scored_in_windows():
    model = saved("gpt2")
    sentence = " ".join(WORDS[2:] + WORDS[2:6])
    ids = ids_of(sentence)
    (score,) = rnnlm_jax.score(rnnlm_jax.load("hf:gpt2"), [sentence])
    windows = [(ids[:17], 16), (ids[8:25], 8), (ids[14:31], 6)]
    # The model has no position for a 17th token, which is only predicted.
    expected = []
    for window, new in windows:
        with torch.no_grad():
            log_probs = model(torch.tensor([window[:-1]])).logits[0].log_softmax(-1)
        expected += (log_probs[range(16), window[1:]][-new:] / math.log(10)).tolist()
    assert score.log10_probs == pytest.approx(expected, abs=1e-4)


def test_the_commands_take_it(command, result_of):
    model = saved("llama")
    write_files(
        text="a b c\n\nc b\n",
        nbest="0 ||| ▁a ▁b ▁c ||| F= 0 ||| 0\n0 ||| ▁c ▁b ||| F= 1 ||| -1\n0 ||| ▁d ||| F= 1 ||| -9\n",
        ref="c b",
    )
    expected = [plain_log10_probs(model, ids_of(line)).sum() for line in ("a b c", "c b")]
    assert "(5 of the model's tokens)" in command("eval lm=hf:llama text=text out=scored")
    assert np.loadtxt("scored/sentences.txt") == pytest.approx([expected[0], 0, expected[1]], abs=1e-4)
    assert result_of("scored")["word_perplexity"] == pytest.approx(10 ** (-sum(expected) / 7), rel=1e-4)
    command("tune nbest=nbest lm=hf:llama refs=ref objective=wer out=tuned")
    Path("llama").rename("moved")
    assert "different model" not in command("rescore nbest=nbest lm=hf:moved weights=tuned out=new")
    assert f"PretrainedLM0= {expected[0]:.2f}"[:-1] in Path("new/nbest.txt").read_text()
    assert Path("new/best.txt").read_text() == "c b\n"
    assert "only whole sentences" in command("sample lm=hf:moved", 2)
    assert "Write hf:" in command("eval lm=moved text=text", 2)


def test_an_experiment_gives_it_a_row(command, result_of):
    saved("llama")
    lists = "".join(
        f"{n} ||| {text} ||| LM0= {-at} ||| {-at}\n"
        for n in (0, 1)
        for at, text in enumerate(["a b d c", "a b c d"])
    )
    write_files(train_en="a b d c\nb c\n" * 20, dev_en="a b c d\n" * 2, nbest=lists)
    texts = (
        "parallel.train=train parallel.dev=dev parallel.test=dev target=en nbest.dev=nbest nbest.test=nbest"
    )
    command(f"experiment {texts} orders=[2] model.hidden=4 train.max_steps=1 lm=hf:llama out=run")
    row = result_of("run")["further_rows"][-1]
    assert (row["name"], row["baseline"], round(row["test_bleu"])) == ("ngram+pretrained-2", "ngram-2", 100)
    by_words = rnnlm_jax.evaluate(rnnlm_jax.load("hf:llama"), "dev.en").word_perplexity
    assert row["test_word_perplexity"] == pytest.approx(by_words)


def test_unsuitable_models_are_refused_and_their_code_is_not_run():
    saved("bert")
    with pytest.raises(UserError, match="Give a causal model"):
        rnnlm_jax.load("hf:bert")
    saved("llama")
    config = json.loads(Path("llama/config.json").read_text())
    own = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.A", "AutoModelForCausalLM": "mine.B"}}
    Path("llama/config.json").write_text(json.dumps(config | own))
    Path("llama/mine.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w').close()")
    with pytest.raises(UserError, match="never run here"):
        rnnlm_jax.load("hf:llama")
    assert not Path("ran").exists()
    Path("empty").mkdir()
    with pytest.raises(UserError, match="Cannot open"):
        rnnlm_jax.load("hf:empty")


def test_transcripts_in_capitals_get_sentence_case():
    given = ["<s> SO I'M  HERE </s>", "WHY?", "The  USA", "42"]
    assert list(map(as_written, given)) == ["So I'm here.", "Why?", "The USA", "42"]


def test_distilgpt2():
    name = "distilbert/distilgpt2"
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    written = ["He left everything behind.", "He left every thing behind.", "He left.", "Café <|endoftext|>"]
    encoded = [tokenizer(text, split_special_tokens=True).input_ids for text in written]
    assert 50256 not in encoded[-1]
    expected = [plain_log10_probs(model, [50256, *ids]).sum() for ids in encoded]
    found = rnnlm_jax.load(f"hf:{name}").score(["HE LEFT EVERYTHING BEHIND", *written[1:]])
    assert found == pytest.approx(expected, abs=1e-3)


def test_training_does_not_wait_for_pytorch():
    program = "import sys, rnnlm_jax.training.run; assert 'torch' not in sys.modules; import torch"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("sentence", "written"),
    [("it &apos;s R &amp; D", "it 's R & D"), ("他在IBM工作", "他在IBM工作"), ("cafe\u0301", "café")],
)
def test_escapes_are_undone_and_an_acronym_is_not_upper_case(sentence, written):
    assert as_written(sentence) == written


@pytest.mark.parametrize(("template", "start"), [("<end> $A", "<end>"), ("$A", "<|endoftext|>")])
def test_a_sentence_follows_the_token_that_documents_followed(template, start):
    """XGLM's tokenizer begins with its end token, and SmolLM2's names the start of a chat's turn."""
    import tokenizers

    saved("gpt2", vocab_size=len(WORDS) + 2)
    tokenizer = transformers.AutoTokenizer.from_pretrained("gpt2", local_files_only=True)
    tokenizer.add_special_tokens({"bos_token": "<turn>", "pad_token": "<|endoftext|>"})
    processor = tokenizers.processors.TemplateProcessing(template, special_tokens=[("<end>", 0)])
    tokenizer.backend_tokenizer.post_processor = processor
    tokenizer.save_pretrained("gpt2")
    assert rnnlm_jax.load("hf:gpt2")._start == tokenizer.convert_tokens_to_ids(start)
