"""What sets a framework's logs apart from the general rules. To add a framework, add a `Preset` and a sample."""

import re
from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    name: str = ""
    printed: str | None = None
    """A regular expression that finds its console, and no other. RE2 reads it too, so it has no look-arounds."""
    columns: tuple[str, ...] = ()
    """Columns or keys that together only its tables have."""
    files: tuple[str, ...] = ()
    """Or the names of its tables."""

    step: str | None = None
    """The word, column or key that counts the steps of the whole training."""
    first_epoch: int | None = None
    evaluations: tuple[str, ...] = ()
    """A row whose first metric has exactly such a name is an evaluation's, with all its metrics."""
    scores_end_evaluation: bool = False
    """An evaluation prints a row for each of its batches, and the last row has its scores."""
    stepless_scores: str | None = None
    """A regular expression for a line of scores that is no row, and has no step."""
    evaluations_lack: str | None = None
    """A row of a table without this key is an evaluation's, and its step may be the epoch."""
    logs_within_epochs: bool = False
    """The logging interval starts again with each epoch."""
    boxed: bool = False
    """A row is a box, with a line for each name."""
    wrapper: str | None = None
    """The key that a row's values are nested in."""
    no_curves: tuple[str, ...] = ()
    """Keys that describe the job or its process."""
    clock: str | None = None
    """The column with the seconds since the start."""

    settings: tuple[str, ...] = ()
    """Where its params lie, from the log's folder. The first file that is there counts."""
    setting_line: str | None = None
    """Or a regular expression for a name and a value in the console."""


GENERAL = Preset()
PRESETS = (
    Preset("llm.c", printed=r"^s:\d+ t[re]l:", step="s", evaluations=("tel", "eval")),
    Preset(
        "Megatron",
        printed=r"iteration +\d+/ *\d+ \| (consumed|elapsed)",
        step="iteration",
        setting_line=r"^(?: *\d+: )? +(\w+) \.{3,} (.*)$",
    ),
    Preset("NeMo", printed=r"Training epoch \d+, iteration \d+/\d+ \|", step="global_step"),
    Preset("torchtitan", printed=r"step: +\d+ +loss: .{0,200} tps: ", step="step"),
    Preset("MLX-LM", printed=r"^Iter \d+: (Train|Val) loss ", step="iter", settings=("adapter_config.json",)),
    Preset(
        "fairseq",
        printed=r"train_inner\W.*num_updates",
        step="num_updates",
        settings=(".hydra/config.yaml",),
    ),
    Preset(
        "MMEngine",
        printed=r"(Epoch|Iter)\((train|val)\) +\[| - mm\w+ - INFO - (Epoch|Iter) \[",
        first_epoch=1,
        scores_end_evaluation=True,
        settings=("vis_data/config.py",),
    ),
    Preset(
        "MMEngine",
        columns=("step", "data_time", "time", "iter"),
        first_epoch=1,
        evaluations_lack="iter",
        logs_within_epochs=True,
        settings=("config.py",),
    ),
    Preset(
        "Detectron2",
        printed=r"eta: \S+( \S+ \S+)?  iter: \d+  total_loss: ",
        stepless_scores=r"copypaste: \d",
        columns=("iteration", "total_loss", "data_time"),
        settings=("config.yaml",),
    ),
    Preset(
        "Stable-Baselines3",
        printed=r"^\| +total.timesteps +\|",
        columns=("time/total_timesteps",),
        step="time/total_timesteps",
        boxed=True,
        clock="time/time_elapsed",
    ),
    Preset("Spinning Up", printed=r"^\| +TotalEnvInteracts +\|", step="totalenvinteracts", boxed=True),
    Preset(
        "Ray Tune",
        columns=("training_iteration", "time_total_s"),
        step="training_iteration",
        no_curves=("config", "pid", "hostname", "node_ip", "date", "done", "trial_id", "experiment_id"),
        settings=("params.json",),
    ),
    Preset("timm", printed=r"Train: \d+ \[ *\d+/\d+ \( *\d+%\)\]", first_epoch=0, settings=("args.yaml",)),
    Preset("timm", files=("summary.csv",), settings=("args.yaml",)),
    Preset("Ultralytics", columns=("epoch", "train/box_loss"), clock="time", settings=("args.yaml",)),
    Preset("Ultralytics", files=("results.csv",), settings=("args.yaml",)),
    Preset("Lightning", files=("metrics.csv",), settings=("hparams.yaml",)),
    Preset("verl", columns=("step", "data"), wrapper="data"),
)


def for_console(sample: str) -> Preset:
    return next(
        (preset for preset in PRESETS if preset.printed and re.search(preset.printed, sample, re.MULTILINE)), GENERAL
    )


def for_table(file_name: str, columns: Collection[str]) -> Preset:
    by_columns = (preset for preset in PRESETS if preset.columns and all(name in columns for name in preset.columns))
    return next(by_columns, None) or next((preset for preset in PRESETS if file_name in preset.files), GENERAL)
