"""Builds a small team's MLflow 3 store with the real client. Run it with a new folder, and `mlflow.db` or `mlruns`.

Experiments   1 is deleted, 2 `churn`, 3 `planned` (no runs), 4 `support-bot`
Runs          prepare; search, with three trials nested in it; evaluate; discarded (deleted); ask
Models        each trial logs `model`, which multiplies its input by its `factor`; `agent` has no run and no code
Registry      `churn` 1 (Archived), 3 (Production, @champion) and 4 (@challenger); 2 is deleted
Prompt        `support` 1 (text) and 2 (chat, @live)
Traces        three, with two spans each; the last belongs to the run `ask`, to `agent` and to the prompt
Dataset       `questions`, with two records, one of them made from a trace
"""

import os
import random
import shutil
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import mlflow
import pandas as pd
from mlflow.entities import AssessmentSource, LoggedModelInput, Metric
from mlflow.genai.datasets import create_dataset

MODEL_CODE = """\
import mlflow


class Scale(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input: list[float], params=None) -> list[float]:
        return [{factor} * x for x in model_input]


mlflow.models.set_model(Scale())
"""


@contextmanager
def run_by(user, name, tags=None, **options):
    """The tag `mlflow.user` also becomes the run's `user_id`."""
    tags = {"mlflow.user": user, "mlflow.source.name": f"{name}.py", **(tags or {})}
    with mlflow.start_run(run_name=name, tags=tags, **options) as run:
        yield run.info.run_id


def log_model(factor, name="model", **options):
    with tempfile.TemporaryDirectory() as folder:
        code = Path(folder, "scale.py")
        code.write_text(MODEL_CODE.format(factor=factor))
        return mlflow.pyfunc.log_model(
            name=name, python_model=str(code), pip_requirements=["mlflow"], **options
        ).model_id


def log_curve(client, run, key, rng):
    start = client.get_run(run).info.start_time
    client.log_batch(run, [Metric(key, rng.random() / step, start + step, step) for step in range(1, 21)])


def experiments(client):
    client.delete_experiment(client.create_experiment("abandoned"))
    client.create_experiment("churn", tags={"team": "growth", "mlflow.note.content": "Who leaves, and when."})
    client.create_experiment("planned")
    client.create_experiment("support-bot", tags={"team": "support"})


def training(client, rng):
    """Returns the run id and the model id of each trial."""
    mlflow.set_experiment("churn")
    rows = pd.DataFrame({"months": rng.sample(range(1, 60), 8), "left": rng.choices([0, 1], k=8)}, dtype=float)
    dataset = mlflow.data.from_pandas(rows, name="customers", targets="left")
    with run_by("user-a", "prepare", description="Builds the **features**.") as prepare:
        mlflow.log_text(rows.to_csv(index=False), "data/features.csv")
    features, trials = f"runs:/{prepare}/data/features.csv", []
    with run_by("user-b", "search"):
        for number, factor in enumerate(rng.sample(range(2, 100), 3), start=1):
            with run_by("user-b", f"trial-{number}", {"upstream": features}, nested=True) as run:
                mlflow.log_params({"factor": factor, "features": features})
                mlflow.log_input(dataset, "training")
                log_curve(client, run, "loss", rng)
                model = log_model(factor, params={"factor": str(factor)}, tags={"family": "linear"}, step=20)
                mlflow.log_metric("accuracy", rng.random(), step=20, model_id=model, dataset=dataset)
                trials.append((run, model))
    run, model = trials[1]
    with run_by("user-c", "evaluate", {"trained_by": run}):
        mlflow.log_param("model", f"models:/{model}")
        mlflow.log_input(model=LoggedModelInput(model))
        mlflow.log_metric("recall", rng.random(), model_id=model, dataset=dataset)
    with run_by("user-c", "discarded") as discarded:
        log_curve(client, discarded, "loss", rng)
    client.delete_run(discarded)
    return trials


def registry(client, trials):
    (_, first), (_, second), (third_run, _) = trials
    client.create_registered_model("churn", tags={"tier": "1"}, description="Scores customers each night.")
    for model in (first, first, second):
        mlflow.register_model(f"models:/{model}", "churn")
    mlflow.register_model(f"runs:/{third_run}/model", "churn")
    client.update_model_version("churn", "4", "Not yet reviewed.")
    client.delete_model_version("churn", "2")
    client.transition_model_version_stage("churn", "1", "Archived")
    client.transition_model_version_stage("churn", "3", "Production")
    client.set_model_version_tag("churn", "3", "approved_by", "user-c")
    client.set_registered_model_alias("churn", "champion", "3")
    client.set_registered_model_alias("churn", "challenger", "4")


def prompts(rng):
    mlflow.genai.register_prompt("support", f"Answer in {rng.randrange(10, 99)} words: {{{{question}}}}")
    chat = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "{{question}}"}]
    mlflow.genai.register_prompt("support", chat, commit_message="A chat now.", tags={"author": "user-d"})
    mlflow.genai.set_prompt_alias("support", "live", 2)


def ask(question, prompt=None):
    with mlflow.start_span("answer", span_type="CHAIN") as root:
        root.set_inputs({"question": question})
        mlflow.update_current_trace(tags={"channel": "web"}, metadata={"mlflow.trace.user": "user-e"})
        if prompt:
            mlflow.genai.load_prompt(prompt)
            for thread in threading.enumerate():  # these write the links, and a folder has no locks
                if thread.name.startswith("link_prompt"):
                    thread.join()
        with mlflow.start_span("generate", span_type="LLM") as child:
            child.set_attribute("mlflow.chat.tokenUsage", {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10})
            child.set_outputs(question.upper())
        root.set_outputs(question.upper())
    return root.trace_id


def traces(rng):
    experiment = mlflow.set_experiment("support-bot").experiment_id
    questions = [f"Where is order {number}?" for number in rng.sample(range(1000, 9999), 3)]
    first, second = ask(questions[0]), ask(questions[1])
    agent = mlflow.create_external_model(name="agent", params={"temperature": "0"})
    with run_by("user-d", "ask"), mlflow.set_active_model(model_id=agent.model_id):
        ask(questions[2], "prompts:/support@live")
        mlflow.log_metric("helpful", rng.random())

    judge, person = AssessmentSource("CODE", "length-check"), AssessmentSource("HUMAN", "user-d")
    score = mlflow.log_feedback(trace_id=first, name="correct", value=False, source=judge, rationale="Too short.")
    mlflow.override_feedback(trace_id=first, assessment_id=score.assessment_id, value=True, source=person)
    mlflow.log_expectation(trace_id=second, name="answer", value="On its way.", source=person)

    if not mlflow.get_tracking_uri().startswith("sqlite"):
        return
    dataset = create_dataset("questions", experiment_id=experiment, tags={"mlflow.user": "user-d", "split": "test"})
    dataset.merge_records(
        [{"inputs": {"question": questions[0]}, "expectations": {"answer": "Sent."}, "tags": {"hard": "no"}}]
    )
    dataset.merge_records([mlflow.get_trace(second)])


def build(uri, rng):
    mlflow.set_tracking_uri(uri)
    client = mlflow.MlflowClient()
    experiments(client)
    registry(client, training(client, rng))
    prompts(rng)
    traces(rng)
    return client


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])  # MLflow puts a database's files under the working directory
    store = Path(sys.argv[2]).absolute()
    if len(sys.argv) > 3:  # an empty database, which spares making the schema
        shutil.copyfile(sys.argv[3], store)
    build(f"sqlite:///{store}" if store.suffix else store.as_uri(), random.Random(1))
