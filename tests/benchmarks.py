"""Results files in the shapes that lm-evaluation-harness and lighteval write."""

import json
import re
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

clock = count(1_800_000_000, 3600)


def _write(folder, content, date, name):
    stamp = datetime.fromtimestamp(date + 60.25, UTC).replace(tzinfo=None).isoformat().replace(":", "-")
    file = Path(folder, name or f"results_{stamp}.json")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content, indent=2))
    return file


def lm_eval(output, model, value, *, task="piqa", metric="acc,none", name=None, date=None, **settings):
    """`model` is a path, or the whole of `model_args`. Without a `name`, the file goes where the tool puts it."""
    date = date or next(clock)
    arguments = model if isinstance(model, dict) or "=" in model else {"pretrained": model, "dtype": "bfloat16"}
    content = {
        "results": {task: {"alias": task, "sample_len": 80, metric: value, metric.replace(",", "_stderr,"): 0.125}},
        "versions": {task: settings.get("version", 1.0)},
        "n-shot": {task: settings.get("shots", 0)},
        "higher_is_better": {task: {metric.partition(",")[0]: settings.get("higher", True)}},
        "config": {"model": "hf", "model_args": arguments, "batch_size": 8, "limit": settings.get("limit")},
        "date": date,
        "chat_template": settings.get("chat"),
    }
    folder = Path(output) if name else Path(output, re.sub(r"[^\w.-]+", "__", str(model)))
    return _write(folder, content, date, name)


def edit(file, **sections):
    content = json.loads(file.read_text())
    for name, changed in sections.items():
        content[name] = content.get(name, {}) | changed if isinstance(changed, dict) else changed
    file.write_text(json.dumps(content))
    return file


def lighteval(output, model, value, key="gsm8k|0", metric="em", version=0):
    scores = {metric: value, f"{metric}_stderr": 0.125}
    content = {
        "config_general": {"max_samples": None, "start_time": 5123.5, "model_name": model},
        "results": {key: scores, "all": scores},
        "versions": {},
        "config_tasks": {key: {"version": version, "metrics": [{"metric_name": metric, "higher_is_better": False}]}},
    }
    return _write(Path(output, "results", model.strip("/")), content, next(clock), None)
