"""The real step, compiled for H100s that are not there."""

import re
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from rnnlm_jax import ModelConfig, RunConfig, TrainConfig
from rnnlm_jax.benchmarking.hlo import count_launches, received_bytes
from rnnlm_jax.benchmarking.projection import projected_scaling
from rnnlm_jax.benchmarking.trial import dry_run
from rnnlm_jax.cli.main import main

# Tests share a compilation cache, from which a GPU's programs cannot be read back here.
pytestmark = pytest.mark.filterwarnings("ignore:Error reading persistent compilation cache")
needs_compiler = pytest.mark.skipif(not find_spec("jax_cuda12_plugin"), reason="needs the extra dry-run")

PROGRAM = """HloModule step, is_scheduled=true

%fused (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  ROOT %negate = f32[4]{0} negate(%a)
}

%scattering (a: f32[4]) -> f32[2] {
  %a = f32[4]{0} parameter(0)
  ROOT %part = f32[2]{0} reduce-scatter(%a), to_apply=%add
}

%body (carry: (s32[], f32[4])) -> (s32[], f32[4]) {
  %carry = (s32[], f32[4]{0}) parameter(0)
  %x = f32[4]{0} get-tuple-element(%carry), index=1
  %y = f32[4]{0} fusion(%x), kind=kLoop, calls=%fused, metadata={op_name="jit(step)/while/body/ neg(x)"}
  ROOT %next = (s32[], f32[4]{0}) tuple(%i, %y)
}

ENTRY %main (x: f32[4]) -> f32[2] {
  %x = f32[4]{0} parameter(0)
  %loop = (s32[], f32[4]{0}) while(%start), body=%body, backend_config={"known_trip_count":{"n":"16"}}
  %sum = f32[4]{0} all-reduce-start(%x), to_apply=%add
  %summed = f32[4]{0} all-reduce-done(%sum)
  %matmul = (f32[4]{0}, s8[9]{0}) custom-call(%x, %x), custom_call_target="__cublas$gemm"
  %begun = ((f32[4]{0}), f32[2]{0}) async-start(%x), calls=%scattering
  ROOT %ended = f32[2]{0} async-done(%begun)
}
"""


def test_launches_are_counted_through_loops_and_asynchronous_calls():
    assert count_launches(PROGRAM) == {"fusion": 16, "all-reduce": 1, "custom-call": 1, "reduce-scatter": 1}


def test_received_bytes_follow_from_the_collectives_operands():
    # Of 16 bytes on each of four devices, a reduce-scatter brings 12 and an all-reduce 24.
    assert received_bytes(PROGRAM, 4) == 12 + 24
    assert received_bytes(PROGRAM.replace("all-reduce", "all-gather").replace("f32", "bf16"), 4) == 6 + 3 * 8


def test_the_projection_charges_for_bytes_by_the_link():
    alone = {"devices": 1, "launches_per_step": 100, "received_bytes_per_step": 0, "tokens_per_step": 10}
    alone |= {"flops_per_step": 989e12 * 4e-4, "precision": "bfloat16"}
    for devices, scaling in ((8, 8 / 1.1), (16, 16 / 1.9)):
        row = alone | {"devices": devices, "tokens_per_step": 10 * devices, "received_bytes_per_step": 45e6}
        assert projected_scaling(row, alone) == pytest.approx(scaling)


@needs_compiler
def test_sixty_four_gpus_receive_little_and_need_less_memory_than_one():
    config = RunConfig(model=ModelConfig(hidden=400, classes=400), train=TrainConfig(streams=64 * 1024))
    found = dry_run(config, 104_761, 35_000_000, 64, "h100")
    assert 10e6 < found["received_bytes_per_step"] < 80e6 and found["device_bytes"] < 0.7e9
    assert_estimate_is_near(found)


@needs_compiler
@pytest.mark.parametrize("devices", [1, 8])
def test_the_europarl_step_keeps_its_launches_input_and_memory(devices, result_of, capsys):
    sizes = ["model.hidden=400", "model.classes=400", "vocabulary_size=104761", "tokens=35000000"]
    several = [f"devices={devices}", f"train.streams={1024 * devices}"] * (devices > 1)
    assert main("bench", ["target=h100", *sizes, *several, "out=o"]) == 0
    (found,), printed = result_of("o")["rows"], capsys.readouterr().out
    assert found["tokens_per_step"] / devices == 16_384
    assert 2 * 16 < found["launches_per_step"] <= (200 if devices == 1 else 250)
    assert 10e6 * (devices > 1) <= found["received_bytes_per_step"] <= 40e6 * (devices > 1)
    assert devices / 2 < found["projected_scaling"] <= devices and "projection" in printed
    assert 0 < found["host_bytes_per_step"] < found["tokens_per_step"]
    program = Path("o/step.hlo.txt").read_text()
    types = dict(re.findall(r"%(\S+) = \(?(\w+)\[", program))
    factors = re.findall(r' (?:dot\(|custom-call\((?=.*"__cublas))%([^ ,]+), %([^ ,)]+)', program)
    assert len(factors) > 10 and {types[name] for pair in factors for name in pair} == {"bf16"}
    tables = 2 * 104_761 * 400 * 4
    assert tables < found["device_bytes"] < 3 * tables
    assert_estimate_is_near(found)
    assert "words/s" not in printed and "words_per_second" not in found and "H100" in printed
    assert 1 <= found["launches_per_step"] - count_launches(program).total() <= 5


@needs_compiler
@pytest.mark.parametrize(
    ("options", "devices"),
    [
        ({"classes": 10}, 1),
        ({"classes": 1}, 1),
        ({"classes": 1}, 8),
        ({"classes": 400, "name": "mingru", "layers": 2, "tied": True}, 1),
    ],
    ids=str,
)
def test_the_memory_estimate_is_near_xlas_figure(options, devices):
    config = RunConfig(model=ModelConfig(hidden=400, **options), train=TrainConfig(streams=1024 * devices))
    assert_estimate_is_near(dry_run(config, 104_761, 35_000_000, devices, "h100"))


def assert_estimate_is_near(found):
    # The estimate was fitted to JAX 0.10. With 0.12, XLA needs a third less on eight GPUs.
    most = 1.25 if version("jaxlib").startswith("0.10.") else 1.5
    assert 0.75 < found["estimated_device_bytes"] / found["device_bytes"] < most


@needs_compiler
@pytest.mark.parametrize(
    ("options", "devices"),
    [
        ({"name": "lstm", "layers": 2}, 1),
        ({"name": "gru", "direction": "both"}, 8),
        ({"name": "feedforward", "classes": 1}, 8),
        ({"maxent_size": 100_000}, 8),
    ],
    ids=str,
)
def test_every_kind_of_network_compiles(options, devices):
    train = TrainConfig(streams=16, window=4, precision="bfloat16")
    config = RunConfig(model=ModelConfig(hidden=16, **options), train=train)
    found = dry_run(config, 2000, 100_000, devices, "h100")
    assert found["host_bytes_per_step"] < found["tokens_per_step"]
    assert found["devices"] == devices and found["launches_per_step"] > 20
    assert (found["collectives_per_step"] >= 5) if devices > 1 else (found["collectives_per_step"] == 0)
