"""Prints commands.md from the command's own help. Run it with `make docs`."""

import os
import re
import subprocess
import sys
import textwrap

INTRODUCTION = """\
# Commands

<!-- Made by `make docs`. Edit docs/make_reference.py or the command's help. -->

## Locations

| Location | As a destination | As a source |
| --- | --- | --- |
| a path or URL | | whatever is found there; `wandb` is the tracker, and `./wandb` the folder |
| `trainer:PATH` | | a state file, a checkpoint, a run folder or a tree of them |
| `log:PATH` | | a console log, JSON lines, a CSV or a model card, or a folder of them |
| `tensorboard[:DIR]` | one sub-folder a run; default `./tensorboard` | the event files under DIR |
| `mlflow[:URI]` | default `MLFLOW_TRACKING_URI`, else `sqlite:///mlflow.db` | a server, a database or `mlruns/` |
| `wandb[:[ENTITY/]PROJECT]` | the service; offline, the next row | also `ENTITY/`, `ENTITY/PROJECT/ID` |
| `wandb-offline[:DIR]` | `DIR/wandb/offline-run-*`; default `WANDB_DIR`, else `.` | `run-*`, `offline-run-*` folders |
| `parquet:DIR` | an archive | the same |
| `trackio[:PROJECT]` | a project in `TRACKIO_DIR` or its default, or `trackio:./DIR` | also its inbox files |
| `benchmarks:PATH` | | results of lm-eval or lighteval, tables of scores |
| `neptune:DIR` | | what neptune-exporter wrote |
| `aim[:DIR]` | | an Aim repository |
| `dvclive[:DIR]` | | DVCLive's folder, or a tree of them; default `./dvclive` |
| `points:FILE` | | the table of `show --points` |
| a name | as the [settings](settings.md) say | the same |

A bare path yields [each job in it once](trainer.md#a-tree-of-runs). A destination inside a source is not scanned.

## Exit status

| Status | Meaning |
| --- | --- |
| 0 | All is well. |
| 1 | A run failed, differs, is missing or is kept, or the verdict is "Keep". The other runs went through. |
| 2 | Bad usage, no `--yes`, or not one run could be read. |
| 130 | Interrupted, by Ctrl-C or SIGTERM. That is also how `--watch` ends. |

## The report

The outcomes come first, then where the runs went, then the notes by kind: *warnings*, which may need action, and
*remarks*. Of more than ten runs only some are listed. `--verbose` lists every run and note, and `--quiet` leaves out
the runs and the remarks.

Progress and errors go to standard error. With `--json`, standard output has only the [report](api.md#report), with
an [entry](api.md#runreport) for each run and destination. Its `points` are higher in W&B and Trackio, where every
row has its epoch. A note about a whole source goes with its first run.

| Command | Outcomes |
| --- | --- |
| `push` | `created`, `extended`, `unchanged`, `forked`, `skipped` (empty, or [logged live](live.md)), `failed` |
| `push --replace` | also `replaced` and `kept` |
| `check` | `identical`, `different`, `failed` |
| `remove` | `removed`, `missing` (which is no failure here), `kept`, `failed` |
| `verify` | `identical`, `different` (the notes say where), `missing`, `skipped`, `failed` |
"""


def help_of(*words):
    command = [sys.executable, "-m", "trainer_sync", *words, "--help"]
    text = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | {"COLUMNS": "118"})
    return text.stdout


def options_in(section):
    """The title of a section of the help, and each option's lines."""
    return re.split(r"^(?=  -)", section.rstrip("\n") + "\n", flags=re.MULTILINE)


def print_command(name, described):
    """Options that are already described are only named."""
    sections = []
    shared_flags = []
    for section in help_of(name).split("\n\n"):
        title, *options = options_in(section)
        own = [option for option in options if option not in described]
        shared_flags += [re.findall(r"--[\w-]+", option)[0] for option in options if option in described]
        if own or not (options or title in described):
            sections.append(title + "".join(own))
        if title.startswith("Arguments:"):
            described.add(title)
        if name == "push":
            described.update(options)
    print(f"\n## trainer-sync {name}\n\n```text\n" + "\n".join(sections) + "```")
    if shared_flags:
        sentence = f"As for `push`, it takes {', '.join(f'`{flag}`' for flag in shared_flags)}."
        print("\n" + textwrap.fill(sentence, 120, break_on_hyphens=False))


print(INTRODUCTION, end="")
print(f"\n## trainer-sync\n\n```text\n{help_of()}```")
described = set()
for name in ("push", "verify", "check", "remove", "show", "trust", "plugins"):
    print_command(name, described)
