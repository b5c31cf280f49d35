"""What a model's and an adapter's settings say about a job, and what they say only by chance."""

import pytest

import trainer_sync
from tests.support import outcomes, rows, save
from trainer_sync.pipeline.match.params import compare_params
from trainer_sync.toolkit.arguments import model_settings


def test_model_settings_are_those_that_define_the_model_and_its_adapter():
    arguments = {"seed": 1, "fsdp_config": {"xla": False}}
    adapter = {"r": 8, "target_modules": ["v", "q"], "inference_mode": True, "base_model_name_or_path": "base"}
    params = {
        "train_batch_size": 4,
        "trial_params": {"width": 2},
        "hidden_size": 16,
        "use_cache": False,
        "architectures": ["Bert"],
        "transformers_version": "5.0.0",
        "_name_or_path": "out/checkpoint-10",
        "text_config": {"dtype": "float32", "layers": [2, 1]},
        "peft_config": {"default": adapter | {"peft_version": "0.22.0"}},
    }
    assert model_settings(params | arguments, arguments) == {
        "hidden_size": 16,
        "text_config.layers": [2, 1],
        "peft_config.default.r": 8,
        "peft_config.default.target_modules": ["q", "v"],
    }


@pytest.mark.parametrize(
    ("name", "held", "is_same"),
    [
        ("target_modules", ["v", "q"], True),
        ("target_modules", "['v', 'q']", True),
        ("target_modules", "['v', 'k']", False),
        ("target_modules", "['v', 'q", False),
        ("layers", ["v", "q"], False),
    ],
)
def test_only_a_set_is_the_same_in_another_order(name, held, is_same):
    ours = {"peft_config": {"default": {name: ["q", "v"]}}}
    assert compare_params(ours, {f"peft_config.default.{name}": held}) == ({}, [] if is_same else ["peft_config"])


@pytest.mark.parametrize("to", ["tensorboard:board", "mlflow:sqlite:///mlflow.db", "parquet:archive"])
def test_a_copy_with_a_set_in_its_saved_order_has_not_changed(to, monkeypatch):
    save("out", rows(10), side={"adapter_config.json": {"target_modules": ["v", "k", "q"]}})
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("trainer_sync.backends.trainer.sidefiles.in_one_order", lambda name, value: value)
        trainer_sync.push("out", to)
    [run] = trainer_sync.read("out")
    assert run.params["peft_config"]["default"]["target_modules"] == ["k", "q", "v"]
    assert outcomes(trainer_sync.verify("out", to)) == ["identical"]
    assert outcomes(trainer_sync.push("out", to)) == ["unchanged"]
