"""Benchmark results find their run and their step, and nothing else."""

import json
import os
import pickle
import random
from pathlib import Path

import pytest

import trainer_sync
from tests.attempts import abandoned_in
from tests.benchmarks import edit, lighteval, lm_eval
from tests.consoles import Job
from tests.pipeline.test_attempts import Store
from tests.support import cli, closing, outcomes, rows, save
from trainer_sync.errors import TrainerSyncError
from trainer_sync.testing.polls import Polls

ACC = "eval/piqa/acc"


@pytest.fixture(params=[True, False], ids=["in place", "fresh copy"])
def store(request):
    return Store(retracts=request.param)


def job(folder="job", steps=(10, 20, 30), *, seed=0, ends=False, **arguments):
    saved = [save(f"{folder}/checkpoint-{step}", rows(step, seed=seed), save_steps=10) for step in steps]
    if ends:
        saved.append(save(folder, [*rows(steps[-1], seed=seed), closing(steps[-1])], save_steps=10))
    for each in saved if arguments else ():
        (each / "training_args.bin").write_bytes(pickle.dumps(arguments))


def points(run, name=ACC):
    steps, values = run.history.curve(name)
    return list(zip(steps.tolist(), values.tolist(), strict=True))


def found(*sources, name=ACC):
    """By run: the curve, or else the final score."""
    return {run.name: points(run, name) or run.scores.get(name) for run in trainer_sync.read(list(sources))}


def score_names(run):
    return {name for name in (*run.history.names, *run.scores) if "eval/" in name and name != "eval/loss"}


def kinds(report):
    return {detail.kind for entry in report.runs for detail in entry.note_details}


def table(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


class TestFindingTheRun:
    @pytest.mark.parametrize(
        ("output", "sources"),
        [
            ("tree/job/checkpoint-{}", ["tree/job"]),
            ("tree/job/evals", ["tree/job"]),
            ("tree/evals", ["tree"]),
            ("elsewhere", ["tree/job", "elsewhere"]),
            ("tree/evals", ["tree", "tree/evals"]),
        ],
    )
    @pytest.mark.parametrize("path", ["tree/job", "./job", "{cwd}/tree/job", "/on/the/cluster/tree/job"])
    def test_results_join_the_run_whose_checkpoint_they_name(self, output, sources, path):
        job("tree/job")
        for step in (20, 10):
            lm_eval(output.format(step), f"{path.format(cwd=Path.cwd())}/checkpoint-{step}/", step / 64)
        [run] = trainer_sync.read(sources)
        assert points(run) == [(10, 10 / 64), (20, 20 / 64)]
        assert score_names(run) == {ACC, f"{ACC}_stderr"}

    @pytest.mark.parametrize(
        "model",
        [
            "pretrained=org/base-7b,peft=job/checkpoint-10,revision=step999",
            {"pretrained": "org/base-7b", "peft": "job/checkpoint-10"},
            "pretrained=org/base-7b,lora_local_path=job/checkpoint-10",
            "pretrained=job,subfolder=checkpoint-10",
            "load=job,ckpt_step=10",
            "job/checkpoint-10/merged",
            "job\\checkpoint-10",
        ],
    )
    def test_the_model_may_be_an_adapter_or_lie_inside_the_checkpoint(self, model):
        job()
        lm_eval("evals", model, 0.5)
        assert found(".") == {"job": [(10, 0.5)]}

    @pytest.mark.parametrize("model", [".", "/model", "/tmp/merged", "served-10", "checkpoint-10"])
    def test_results_that_name_no_model_are_of_the_checkpoint_that_they_lie_in(self, model):
        job()
        lm_eval("job/checkpoint-10", model, 0.5)
        assert found("job") == {"job": [(10, 0.5)]}

    def test_a_deleted_checkpoint_still_has_its_step(self):
        job(steps=[30])
        lm_eval("job/evals", "job/checkpoint-10", 0.5)
        assert found("job") == {"job": [(10, 0.5)]}

    def test_results_of_the_base_model_or_of_another_job_stay_apart(self):
        job("a")
        job("b", seed=1)
        lm_eval("a/checkpoint-10", "org/base-step-1431k", 0.25)
        lm_eval("a/checkpoint-10", "b/checkpoint-10", 0.75)
        assert found(".") == {"a": None, "b": [(10, 0.75)], "org/base-step-1431k": 0.25}
        assert found("a") == {"a": None, "b": [(10, 0.75)], "org/base-step-1431k": 0.25}

    def test_a_sweep_that_has_moved_is_told_apart_by_the_ends_of_its_paths(self):
        for seed in (1, 2):
            job(f"here/seed{seed}/sft", seed=seed)
            lm_eval("evals", f"/cluster/seed{seed}/sft/checkpoint-10", seed / 4)
        assert found("here", "evals") == {"seed1/sft": [(10, 0.25)], "seed2/sft": [(10, 0.5)]}
        assert found("here/seed1/sft", "evals") == {"sft": [(10, 0.25)], "seed2/sft": [(10, 0.5)]}

    def test_the_arguments_know_a_renamed_folder_and_refuse_a_namesake(self):
        job("renamed", output_dir="/cluster/one/out")
        job("out", seed=1, output_dir="/cluster/two/out")
        lm_eval("evals", "/cluster/one/out/checkpoint-10", 0.25)
        lm_eval("evals", "/cluster/three/out/checkpoint-10", 0.5)
        assert found(".") == {"renamed": [(10, 0.25)], "out": None, "three/out": [(10, 0.5)]}

    def test_a_job_that_was_resumed_into_another_folder_has_the_scores_of_both(self):
        job("first", [10], output_dir="first")
        job("second", [20], output_dir="second", resume_from_checkpoint="first/checkpoint-10")
        lm_eval("evals", "first/checkpoint-10", 0.25)
        lm_eval("evals", "second/checkpoint-20", 0.5)
        assert found(".") == {"first": [(10, 0.25), (20, 0.5)]}

    def test_an_abandoned_checkpoints_results_go_to_the_abandoned_run(self):
        os.utime(save("job/checkpoint-15", rows(15, bend=12)) / "trainer_state.json", (1e9, 1e9))
        job(steps=[10, 20])
        lm_eval("evals", "job/checkpoint-15", 0.5)
        assert found(".") == {"job": None, "job@checkpoint-15": [(15, 0.5)]}

    def test_a_job_that_has_only_a_log_gets_them_too(self):
        Path("job/checkpoints/step-10").mkdir(parents=True)
        Job().train().write("job/train.log")
        lm_eval("evals", "job/checkpoints/step-10", 0.5)
        assert found(".") == {"job/train": [(10, 0.5)]}

    def test_a_step_that_the_run_has_not_reached_is_a_loss(self, store):
        job()
        lm_eval("job/evals", "job/checkpoint-90", 0.5)
        assert "scores_left_out" in kinds(store.push("job"))
        assert store.curves(ACC) == [[]]
        assert outcomes(trainer_sync.verify("job", store.to)) == ["different"]

    def test_results_from_before_the_checkpoint_was_written_again_are_left_out(self):
        job()
        file = lm_eval("evals", "job/checkpoint-10", 0.5, date=1_700_000_000)
        assert found(".") == {"job": [(10, 0.5)]}  # a copy's file times say nothing
        os.utime(file, (1_700_000_060.25,) * 2)
        assert found(".") == {"job": None}

    def test_results_from_before_the_step_was_logged_are_left_out(self, live):
        output = live("basic") / "output"
        [run] = trainer_sync.read(output)
        step = run.history.highest_step
        lm_eval(output, f"{output}/checkpoint-{step}", 0.25, date=run.start_ms / 1000 - 9000, task="old")
        lm_eval(output, f"{output}/checkpoint-{step}", 0.5, date=run.end_ms / 1000 + 10)
        [run] = trainer_sync.read(output)
        assert (points(run), points(run, "eval/old/acc")) == ([(step, 0.5)], [])

    @pytest.mark.parametrize("folder", ["job", "job/checkpoint-10"])
    def test_results_under_the_trainers_own_file_name_give_no_settings(self, folder):
        job(ends=True)
        lm_eval(folder, "job/checkpoint-10", 0.5, name="eval_results.json")
        [run] = trainer_sync.read("job")
        assert (points(run), run.scores, run.texts) == ([(10, 0.5)], {}, [])
        assert not [name for name in run.history.names if "batch_size" in name]


class TestFinalScores:
    def test_the_finished_models_score_is_final_and_ends_the_checkpoints_curve(self, store):
        job(ends=True)
        lm_eval("job/evals", "job", 0.75)
        assert trainer_sync.read("job")[0].scores[ACC] == 0.75
        store.push("job")
        lm_eval("job/evals", "job/checkpoint-10", 0.25)
        assert found("job") == {"job": [(10, 0.25), (30, 0.75)]}
        assert outcomes(store.push("job")) == ["extended"]
        assert outcomes(trainer_sync.verify("job", store.to)) == ["identical"]

    def test_a_model_that_may_be_of_an_earlier_step_is_on_no_curve(self):
        job(ends=True, load_best_model_at_end=True)
        for model, value in (("job/checkpoint-10", 0.25), ("job", 0.5), ("job/best", 0.75)):
            lm_eval("job/evals", model, value)
        [run] = trainer_sync.read("job")
        assert (points(run), run.scores[f"final/{ACC}"], run.scores[f"best/{ACC}"]) == ([(10, 0.25)], 0.5, 0.75)

    def test_a_merged_model_and_one_that_may_be_the_best_do_not_replace_the_last_checkpoints_score(self):
        job()
        save("job", [*rows(30), closing(30)], best_model_checkpoint="job/checkpoint-10")
        for model, value in (("job/checkpoint-30", 0.25), ("job", 0.5), ("job/merged", 0.75)):
            lm_eval("job/evals", model, value)
        [run] = trainer_sync.read("job")
        assert (points(run), run.scores[f"final/{ACC}"], run.scores[f"merged/{ACC}"]) == ([(30, 0.25)], 0.5, 0.75)

    def test_the_score_of_an_ending_that_the_job_went_on_from_is_not_the_new_endings(self):
        job(ends=True)
        os.utime(lm_eval("job/evals", "job", 0.5, date=1_700_000_000), (1_700_000_060.25,) * 2)
        assert found("job") == {"job": None}


class TestNames:
    @pytest.mark.parametrize(
        ("sections", "ending"),
        [
            ({"n-samples": {"piqa": {"original": 80, "effective": 80}}}, ""),
            ({"n-samples": {"piqa": {"original": 80, "effective": 20}}}, "_20samples"),
            ({"n-shot": {"piqa": 2}, "chat_template": "x", "fewshot_as_multiturn": True}, "_2shot_chat_multiturn"),
            ({"config": {"model_args": "pretrained=org/model,load_in_4bit=True"}}, "_4bit"),
        ],
    )
    def test_chosen_samples_and_shots_as_turns_are_other_quantities(self, sections, ending):
        file = edit(lm_eval("evals", "org/model", 0.5), **sections)
        assert found(file, name=ACC + ending) == {"org/model": 0.5}

    @pytest.mark.parametrize(
        "members", [{"group_subtasks": {"law": ["law_a", "law_b"]}}, {"configs": {"law_a": {}, "law_b": {}}}]
    )
    def test_a_group_has_its_tasks_settings_whatever_it_says_itself(self, members):
        file = lm_eval("evals", "org/model", 0.5, task="law", shots=0, version="N/A")
        edit(file, **members, **{"n-shot": {"law_a": 0, "law_b": 5}, "versions": {"law_a": 2, "law_b": 2.0}})
        assert found(file, name="eval/law/acc_0-5shot_v2") == {"org/model": 0.5}

    def test_lighteval_has_a_tasks_version_in_its_config(self):
        job()
        lighteval("evals", "job/checkpoint-10", 0.25, "mmlu:law|0")
        file = lighteval("evals", "job/checkpoint-20", 0.5, "mmlu:law|0", version=1)
        edit(file, results={"mmlu:_average|0": {"em": 0.5}})
        [run] = trainer_sync.read(".")
        assert points(run, "eval/mmlu_law/em") == [(10, 0.25)]
        assert points(run, "eval/mmlu_law/em_v1") == points(run, "eval/mmlu_average/em_v1") == [(20, 0.5)]

    def test_each_setting_makes_a_curve_of_its_own_whatever_else_is_there(self):
        job()
        expected = {}
        for at, (ending, settings) in enumerate(
            [
                ("_5shot", {"shots": 5}),
                ("", {}),
                ("_v2", {"version": 2.0}),
                ("_limit50", {"limit": 50.0}),
                ("_strict-match", {"metric": "acc,strict-match"}),
                ("_chat", {"chat": "{{ messages }}"}),
            ]
        ):
            lm_eval("job", "job/checkpoint-10", at / 8, **settings)
            expected[ACC + ending] = [(10, at / 8)]
            [run] = trainer_sync.read("job")
            assert {name: points(run, name) for name in score_names(run) if "stderr" not in name} == expected

    def test_each_seed_of_an_evaluation_is_a_curve(self):
        job()
        table("job/scores.csv", "step,seed,mmlu\n10,0,0.25\n10,1,0.5\n")
        [run] = trainer_sync.read("job")
        assert [points(run, f"eval/mmlu_seed{seed}") for seed in (0, 1)] == [[(10, 0.25)], [(10, 0.5)]]

    def test_a_group_has_the_shots_of_its_tasks(self):
        file = lm_eval("evals", "org/model", 0.5, task="mmlu_law", shots=5)
        content = json.loads(file.read_text())
        content["results"]["mmlu"] = {"acc,none": 0.25, "acc_stderr,none": "N/A", "sample_count": {"acc,none": 9}}
        file.write_text(json.dumps(content | {"group_subtasks": {"mmlu": ["mmlu_law"], "mmlu_law": []}}))
        [run] = trainer_sync.read("evals")
        law = "eval/mmlu_law/acc_5shot"
        assert run.scores == {law: 0.5, f"{law}_stderr": 0.125, "eval/mmlu/acc_5shot": 0.25}

    def test_lighteval_has_a_mean_for_each_set_of_tasks_and_shares_no_curve_with_lm_eval(self):
        job()
        lm_eval("evals", "job/checkpoint-10", 0.75)
        lighteval("evals", "job/checkpoint-10", 0.25, "lighteval|mmlu:law|5")
        lighteval("evals", "job/checkpoint-20", 0.5, "piqa|0", "acc")
        [run] = trainer_sync.read(".")
        assert points(run, "eval/mmlu_law/em_5shot") == [(10, 0.25)]
        assert (points(run), points(run, f"{ACC}_lighteval")) == ([(10, 0.75)], [(20, 0.5)])
        assert len([name for name in run.history.names if name.startswith("eval/all/")]) == 4

    @pytest.mark.parametrize("source", ["tree", "tensorboard:board"])
    def test_show_ranks_by_the_direction_that_the_results_give(self, source):
        for seed, name in enumerate("ab"):
            job(f"tree/{name}", seed=seed)
            for step in (10, 20):
                lm_eval("tree/evals", f"{name}/checkpoint-{step}", step / 64 - seed / 8, higher=False)
        trainer_sync.push("tree", "tensorboard:board")
        shown = json.loads(cli("show", source, "--sort", ACC, "--json").stdout)["runs"]
        assert [run["name"] for run in shown] == ["b", "a"]
        figures = {metric["name"]: metric for metric in shown[0]["metrics"]}
        assert (figures[ACC]["best_step"], figures[f"{ACC}_stderr"]["better"]) == (10, None)


class TestOverTime:
    @pytest.mark.parametrize("is_alone", [False, True], ids=["with their job", "alone"])
    @pytest.mark.parametrize("seed", range(4))
    def test_results_come_in_any_order_are_corrected_and_go(self, store, is_alone, seed):
        choose, truth, files = random.Random(seed), {}, []
        if not is_alone:
            job("tree/job", ends=seed % 2 == 0)
            store.push("tree")
        lm_eval("tree/evals", "job/checkpoint-20", 0.5, task="other")
        for turn in range(10):
            if files and choose.random() < 0.25:
                files.pop(choose.randrange(len(files))).unlink()
            else:
                step = choose.choice((10, 20, 30))
                truth[step] = turn / 16
                files.append(lm_eval("tree/evals", f"job/checkpoint-{step}", truth[step]))
            store.push("tree")
            assert [sorted(curve) for curve in store.curves(ACC)] == [sorted(truth.items())]
            assert outcomes(store.push("tree")) == ["unchanged"]
            assert outcomes(trainer_sync.verify("tree", store.to)) == ["identical"]

    def test_the_earlier_value_is_kept_in_the_table(self, store):
        job()
        for value in (0.25, 0.5):
            lm_eval("job", "job/checkpoint-10", value)
            report = store.push("job")
        assert abandoned_in(store.to, report.runs[0]) == {ACC: [(10, 0.25)]}

    def test_a_push_without_the_results_changes_nothing(self, store):
        job()
        lm_eval("evals", "job/checkpoint-30", 0.5)
        store.push(["job", "evals"])
        assert outcomes(store.push("job")) == ["unchanged"]
        job(steps=[40])
        assert outcomes(store.push("job")) == ["extended"]
        assert store.curves(ACC) == [[(30, 0.5)]]

    def test_a_watch_sends_results_once_they_are_whole(self, store):
        def evaluating():
            file = lm_eval("tree/evals", "job/checkpoint-20", 0.5)
            whole = file.read_text()
            for size in (0, 20, 200):
                file.write_text(whole[:size])
                yield
                assert store.curves(ACC) == [[]]
            file.write_text(whole)
            yield
            assert store.curves(ACC) == [[(20, 0.5)]]
            job("tree/job", [40])
            lm_eval("tree/evals", "job/checkpoint-10", 0.25)
            lm_eval("tree/evals", "job/checkpoint-20", 0.75)
            yield
            job("tree/job", [50])
            yield
            calls = len(store.server.tracker.calls)
            yield
            assert len(store.server.tracker.calls) == calls

        job("tree/job")
        assert outcomes(store.push("tree", watch=True, stop=Polls(evaluating())))[0] == "created"
        assert sorted(*store.curves(ACC)) == [(10, 0.25), (20, 0.75)]
        assert [step for step, _ in store.curves()[0]] == list(range(1, 51))

    def test_scores_stay_apart_from_points_that_a_log_adds(self, store):
        killed = Job().train(kill=38)
        killed.save("job", 20)
        killed.write("job/train.log")
        store.push("job")
        for value in (0.25, 0.5):
            lm_eval("job/evals", "job/checkpoint-20", value)
            assert outcomes(store.push("job")) == ["extended"]
        killed.train(resume=20).save("job")
        store.push("job")
        assert store.curves(ACC) == [[(20, 0.5)]]


class TestAlone:
    def test_the_revisions_of_one_model_are_one_run(self):
        for size in ("70m", "1b"):
            for step in (512, 0):
                config = {"model_args": f"pretrained=org/lm-{size},revision=step{step}", "num_fewshot": 0}
                content = {"results": {"piqa": {"acc": step / 1024, "acc_stderr": 0.1}}, "versions": {"piqa": 0}}
                table(f"evals/{size}_{step}.json", json.dumps(content | {"config": config}))
        assert found("evals") == {f"org/lm-{size}": [(0, 0), (512, 0.5)] for size in ("70m", "1b")}

    @pytest.mark.parametrize(
        "model", ["org/Tiny-1.1B-intermediate-step-1431k-3T", "org/lm-step-500", "lm-2000", "org/step3", "dpo/iter_2"]
    )
    def test_a_number_in_a_name_is_no_step(self, model):
        assert found(lm_eval("evals", model, 0.5)) == {model: 0.5}

    def test_the_name_of_a_repository_on_the_hub_is_no_step(self):
        file = edit(lm_eval("evals", "org/step-500", 0.5), config={"model_sha": "ab12"})
        assert found(file) == {"org/step-500": 0.5}

    def test_two_projects_with_one_path_are_two_runs(self, store):
        for project, value in (("a", 0.25), ("b", 0.5)):
            for step in (10, 20):
                lighteval(project, f"out/checkpoint-{step}", value)
        assert outcomes(store.push(".")) == ["created", "created"]
        assert store.curves("eval/gsm8k/em") == [[(10, value), (20, value)] for value in (0.25, 0.5)]

    def test_samples_and_other_json_files_yield_no_run(self):
        file = lm_eval("tree/evals", "org/model", 0.5)
        sample = {"doc_id": 0, "doc": {"step": 1, "goal": "x"}, "resps": [[[-1.5, False]]], "acc": 1.0}
        samples = "".join(json.dumps(sample | {"doc_id": at}) + "\n" for at in range(20))
        table(file.with_name(file.stem.replace("results", "samples_piqa") + ".jsonl"), samples)
        table("tree/search_results.json", json.dumps({"results": {"page": {"hits": 3}}, "config": {}}))
        assert found("tree") == {"org/model": 0.5}


class TestLedger:
    def test_a_cut_file_costs_only_its_own_scores(self, store):
        job()
        lm_eval("job/evals", "job/checkpoint-10", 0.25)
        cut = lm_eval("job/evals", "job/checkpoint-20", 0.5)
        cut.write_text(cut.read_text()[:300])
        assert "file_unreadable" in kinds(store.push("job"))
        assert store.curves(ACC) == [[(10, 0.25)]]
        assert outcomes(trainer_sync.verify("job", store.to)) == ["different"]
        with pytest.raises(TrainerSyncError, match="cut off"):
            trainer_sync.read(cut)

    @pytest.mark.parametrize("output", ["tree/job", "tree/job/checkpoint-30", "tree/job/evals", "tree/evals"])
    @pytest.mark.parametrize("model", ["job/checkpoint-30", "org/base"])
    def test_everything_is_there_only_with_the_files(self, output, model):
        job("tree/job")
        file = lm_eval(output, model, 0.5, name="lm_results.json")
        table("tree/job/scores.csv", "step,mmlu\n10,0.5\n")
        trainer_sync.push("tree", "tensorboard:board")
        verdict = cli("verify", "tree", "--to", "tensorboard:board", "--all")
        assert (verdict.returncode, "lm_results.json" in verdict.stdout) == (1, True)
        trainer_sync.push("tree", "tensorboard:board", all=True)
        assert [copy.read_bytes() for copy in Path("board").rglob(file.name)] == [file.read_bytes()]
        assert cli("verify", "tree", "--to", "tensorboard:board", "--all").returncode == 0
        assert len(trainer_sync.read("board")) == len(trainer_sync.read("tree"))
        table(file.parent / ".__job/samples_piqa.jsonl", '{"doc_id": 0}\n')
        assert cli("verify", "tree", "--to", "tensorboard:board", "--all").returncode == 1


class TestTables:
    @pytest.mark.parametrize(
        "text",
        [
            "step,piqa/acc\n20,0.5\n10,0.125\n10,0.25\n",
            "\ufeffCheckpoint;piqa/acc\r\ncheckpoint-20;0,5\r\ncheckpoint-10;0,25\r\n",
            "model,task,metric,value,stderr\njob/checkpoint-10,piqa,acc,0.25,0.1\njob/checkpoint-20,piqa,acc,0.5,N/A",
            'step,task,metric,value,n-shot\n10.0,piqa,"acc,none",0.25,0\n20,piqa,acc,0.5,0\n20,piqa,acc,0.75,5\n',
            "sep=;\nModel;mine\n\nstep;piqa/acc\n10;0,25\n20;0,5\n",
            "checkpoint,task,acc\n10,piqa,0.25\ncheckpoint,task,acc\n20,piqa,0.5\n",
        ],
    )
    @pytest.mark.parametrize("path", ["tree/job/scores.csv", "tree/job/eval/table.csv", "tree/scores.csv"])
    def test_a_table_in_or_beside_a_jobs_folder_is_that_runs(self, text, path):
        job("tree/job")
        table(path, text)
        assert found("tree") == {"job": [(10, 0.25), (20, 0.5)]}

    @pytest.mark.parametrize(
        ("text", "names"),
        [
            ("step,temperature,mmlu\n10,0,0.25\n10,0.70,0.5\n", ["mmlu_temperature0", "mmlu_temperature0.7"]),
            ("step,judge,mmlu\n10,small,0.25\n10,large,0.5\n", ["mmlu_small", "mmlu_large"]),
            ("step,benchmark,task,value\n10,bbh,a,0.25\n10,bbh,b,0.5\n", ["bbh/score_a", "bbh/score_b"]),
        ],
    )
    def test_rows_with_other_settings_are_no_corrections(self, text, names):
        job()
        table("job/scores.csv", text)
        [run] = trainer_sync.read("job")
        curves = {name: points(run, name) for name in score_names(run)}
        assert curves == {f"eval/{names[0]}": [(10, 0.25)], f"eval/{names[1]}": [(10, 0.5)]}

    def test_a_table_may_have_a_column_for_each_of_many_subtasks(self):
        job()
        names = [f"mmlu_some_subject_{at}/acc" for at in range(400)]
        table("job/table.csv", ",".join(["checkpoint", *names]) + "\ncheckpoint-10" + ",0.5" * 400 + "\n")
        assert found("job", name=f"eval/{names[-1]}") == {"job": [(10, 0.5)]}

    def test_a_row_may_be_of_the_best_model_and_a_mean_is_of_none(self, store):
        job(ends=True)
        table("job/scores.csv", "checkpoint,mmlu\ncheckpoint-10,0.25\nbest,0.75\nMean,0.5\n")
        assert found("job", name="eval/mmlu") == {"job": [(10, 0.25)]}
        assert found("job", name="best/eval/mmlu") == {"job": 0.75}
        assert "rows_left_out" in kinds(store.push("job"))

    def test_a_step_that_may_have_a_thousands_mark_is_left_out(self, store):
        job()
        table("job/scores.csv", "step;mmlu\n10.000;0,25\n")
        assert "rows_left_out" in kinds(store.push("job"))
        assert store.curves("eval/mmlu") == [[]]

    def test_a_table_without_rows_so_far_fails_no_push(self, store):
        job()
        table("job/scores.csv", "step,mmlu\n")
        assert outcomes(store.push("job")) == ["created"]

    def test_beside_several_jobs_it_needs_a_name(self):
        job("a")
        job("b", seed=1)
        table("scores.csv", "step,mmlu\n10,0.125\n")
        table("b_scores.csv", "step,mmlu\n10,0.25\n")
        table("all.csv", "run,step,mmlu\na,20,0.5\nb,20,0.75\n")
        assert found(".", name="eval/mmlu") == {"a": [(20, 0.5)], "b": [(10, 0.25), (20, 0.75)], "scores": None}

    def test_beside_a_job_that_never_saved_at_its_steps_it_is_a_run_of_its_own(self):
        job()
        table("scores.csv", "step,mmlu\n7,0.25\n14,0.5\n")
        assert found(".", name="mmlu") == {"job": None, "scores": [(7, 0.25), (14, 0.5)]}
        assert found("job", "scores.csv", name="eval/mmlu") == {"job": [(7, 0.25), (14, 0.5)]}

    @pytest.mark.parametrize(
        ("name", "text"),
        [
            ("gpu.csv", "step,watts\n10,300\n"),
            ("eval_predictions.csv", "step,idx,score\n10,0,1\n10,1,0\n"),
            ("benchmark.csv", "step,latency\n10,0.5\n"),
            ("eval_log.csv", "step,loss,mmlu\n10,9.5,0.5\n"),
        ],
    )
    def test_other_tables_give_no_scores(self, name, text):
        job()
        table(f"job/{name}", text)
        assert score_names(trainer_sync.read("job")[0]) == set()

    def test_a_table_that_only_its_name_speaks_for_makes_no_run(self):
        table("tree/game/scores.csv", "step,points\n1,5\n2,9\n")
        with pytest.raises(TrainerSyncError, match="holds no runs"):
            trainer_sync.read("tree")
        job("tree/job")
        assert list(found("tree")) == ["job"]

    def test_an_edited_cell_is_corrected_and_half_a_number_is_no_point(self, store):
        job()
        table("job/scores.csv", "step,mine\n10,0.125\n20,0.375\n30,0.6")
        store.push("job")
        assert store.curves("eval/mine") == [[(10, 0.125), (20, 0.375)]]
        table("job/scores.csv", "step,mine\n10,0.125\n20,0.500\n30,0.625\n")
        store.push("job")
        assert store.curves("eval/mine") == [[(10, 0.125), (20, 0.5), (30, 0.625)]]

    def test_a_curve_that_the_job_has_logged_stays(self):
        job()
        table("job/scores.csv", f"checkpoint,eval_loss\ncheckpoint-10,{2 / 12}\ncheckpoint-20,9\n")
        [run] = trainer_sync.read("job")
        assert (points(run, "eval/loss")[3], points(run, "checkpoint/eval/loss")) == ((20, 2 / 22), [(20, 9)])
