"""What `--live complete` adds is recognised again, where the tracker has other names than MLflow."""

import copy
import json

import pytest

import trainer_sync
from integration_tests.backends.wandb.test_live import whole  # noqa: F401
from integration_tests.pipeline.test_live_runs import logged_live
from tests.support import outcomes


@pytest.mark.parametrize("tracker", ["tensorboard", "wandb"])
def test_every_kind_of_score_is_added_once(tracker, live, request):
    output = live("basic") / "output"
    (output / "eval_results.json").write_text(json.dumps({"eval_loss": 0.125}))
    (output / "predict_results.json").write_text(json.dumps({"predict_bleu": 0.25}))
    for step in (10, 20):
        (output / f"checkpoint-{step}/eval_results.json").write_text(json.dumps({"eval_loss": step / 4}))
    if tracker == "wandb":
        run = copy.deepcopy(request.getfixturevalue("whole"))
        request.getfixturevalue("standin").runs[run.path] = run
        to, source, options = "wandb", f"wandb:{run.path}", {"project": run.project}
    else:
        logged_live(output, "board/job", lambda step: True)
        to, source, options = "tensorboard:board", "tensorboard:board", {}
    reports = [trainer_sync.push(output, to, live="complete", **options) for _ in range(2)]
    assert list(map(outcomes, reports)) == [["extended"], ["unchanged"]], reports[0].runs[0].error
    assert outcomes(trainer_sync.verify(output, to, live="complete", **options)) == ["identical"]
    [seen] = trainer_sync.read(source)
    for name, value in {"final/eval/loss": 0.125, "test/predict_bleu": 0.25}.items():
        assert seen.scores.get(name) == value or seen.history.curve(name)[1].tolist() == [value]
    assert seen.history.curve("checkpoint/eval/loss")[1].tolist() == [2.5, 5]
