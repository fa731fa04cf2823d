"""Every kind of model as one file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import rnnlm_jax
from rnnlm_jax import UserError
from rnnlm_jax.models.safetensors_file import _crc32
from tests.stored import STORED

TEXT = ["I would like a quiet room.", "we need a zebra , please ."]


@pytest.mark.parametrize(
    "name", ["run_v3", "run_v4", "run_v7", "v2_feedforward", "ngram_v2", "bigram.arpa", "mixture_v1", "rnnlm"]
)
def test_it_scores_as_the_original_and_is_the_same_model(name):
    path = Path(__file__).parents[1] / "rnnlm_files/independent.xz" if name == "rnnlm" else STORED / name
    original, packed = rnnlm_jax.load(path), rnnlm_jax.load(rnnlm_jax.export(path, file="m.safetensors"))
    assert packed.fingerprint() == original.fingerprint()
    if name == "run_v7":
        assert packed.score_pairs(TEXT, TEXT).tolist() == original.score_pairs(TEXT, TEXT).tolist()
    else:
        assert list(rnnlm_jax.score(packed, TEXT)) == list(rnnlm_jax.score(original, TEXT))
    # The same model gives the same bytes, or this would be refused.
    rnnlm_jax.export(path, file="m.safetensors")


def test_it_needs_no_folder_and_holds_no_optimiser_state(run_copy, trained, texts, command, result_of):
    command("export lm=run format=safetensors out=out")
    shutil.rmtree(run_copy)
    command(f"eval lm=out/model.safetensors text={texts / 'test'} out=scores")
    assert result_of("scores")["perplexity"] == pytest.approx(trained.test.perplexity)
    with safe_open("out/model.safetensors", "numpy") as file:
        names = {name.partition("/")[0] for name in file.keys()}  # noqa: SIM118
    assert names == {"weights", "vocabulary", "counts", "classes", "first_state"}


def test_damage_and_other_files_are_refused():
    content = rnnlm_jax.export(STORED / "ngram_v4", file="m.safetensors").read_bytes()
    Path("cut").write_bytes(content[:-9])
    Path("flipped").write_bytes(content[:-3] + b"x" + content[-2:])
    with safe_open("m.safetensors", "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        manifest = json.loads(file.metadata()["model.json"])
    save_file({"a": np.zeros(1)}, "foreign")
    save_file(tensors, "newer", {"model.json": json.dumps(manifest | {"version": 99})})
    tensors["trie/children"][3] = 2**30
    save_file(
        tensors,
        "crafted",
        {"model.json": json.dumps(manifest | {"crc32": _crc32(manifest["model"], tensors)})},
    )
    messages = {
        "cut": "damaged",
        "flipped": "checksum",
        "foreign": "not written by",
        "newer": "Upgrade",
        "crafted": "trie",
    }
    for name, message in messages.items():
        with pytest.raises(UserError, match=message):
            rnnlm_jax.load(name)
