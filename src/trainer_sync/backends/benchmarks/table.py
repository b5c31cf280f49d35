"""Tables of scores: a step or a checkpoint, and then a column for each task, or the columns task, metric and value.

Unlike a log's, their rows are in any order, and a step that comes again is a correction and no resume.
"""

import csv
import io
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from ...errors import PermanentError
from ...model import Note, counted, listed
from ...model.evaluation import STANDARD_ERROR
from ...storage import Place
from ...toolkit.conventions import is_measurement
from ...toolkit.readers import number
from ..log.text import BLANK_CELLS, csv_rows, document
from .harnesses import Results, settings_in_name
from .models import step_of

_ROLES = {
    "step": r"(global_|checkpoint_|ckpt_|train_|training_)?step|iter(ation)?",
    "checkpoint": r"(checkpoint|ckpt|revision)(_(name|path|dir))?",
    "model": r"(model|run|job|experiment)(_(name|path|dir))?|pretrained",
    "task": r"(task|benchmark|dataset)(_name)?|tasks",
    "metric": r"metric(_name)?",
    "value": r"value|score|result",
    "error": r"stderr|std_err(or)?|standard_error|se",
    "shots": r"n_?shots?|num_fewshot|shots",
    "filter": r"filter",
    "version": r"(task_)?version",
    "limit": r"limit",
    "direction": r"higher_is_better",
    "remark": r"|epoch|date|time(stamp)?|tokens|n|n_samples|batch_size|notes?|comments?|unnamed:_0",
}
_SETTING = re.compile(
    r"temperature|top_[pk]|k|max_(new_|gen_)?(tokens|toks|length)|(num_)?beams|lang(uage)?|sub(set|ject|task)|category"
    r"|domain|template|dtype|quantization|seed"
)
_BENCHMARK = re.compile(
    r"(?<![a-z])(mmlu|gsm8k|hellaswag|arc[_-](e|c|easy|challenge)|piqa|siqa|winogrande|boolq|lambada|truthfulqa|gpqa"
    r"|humaneval|mbpp|ifeval|bbh|triviaqa|openbookqa|sciq|aime|math_?500|mt[_-]?bench|alpaca_?eval|agieval|squad"
    r"|commonsense_?qa|wikitext|musr|ceval|cmmlu|mmmu|livecodebench)(?![a-z])"
)
_NAME = re.compile(r"score|eval|benchmark", re.IGNORECASE)
_OF_TRAINING = re.compile(r"loss|train(ing)?[_/].*|lr|learning_rate|grad_norm|split|phase|mode")
_OF_SAMPLES = re.compile(r"(\w+_)?(id|idx|index)|sample|fold|prompt|question|prediction|completion|label|target")
_OF_A_COLUMN = ("total", "sum", "mean", "average", "avg", "max", "min")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_FIRST_LINES = 200


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _role(key: str) -> str | None:
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, key)), None)


def _header_in(lines: list[str]) -> tuple[int, str] | None:
    """The header's index and its separator. A title or Excel's `sep=;` may stand above it.

    Unlike a log's header, it may name a checkpoint or a model in place of a step.
    """
    with_model = None
    for at, line in enumerate(lines[:10]):
        separator = max(",;\t", key=line.count)
        names = [_key(name.strip('" \n')) for name in line.split(separator)]
        if len(names) < 2:
            continue
        roles = set(map(_role, names))
        if roles & {"step", "checkpoint"} and (at == 0 or all(number(name) is None for name in names)):
            return at, separator
        if "model" in roles:  # or a line such as `Model,llama` above the header
            with_model = with_model or (at, separator)
    return with_model


def _columns_by_use(keys: list[str]) -> tuple[dict[str, int], list[int], list[int]]:
    """The columns with a role, those with scores, and those with settings."""
    roles: dict[str, int] = {}
    scores = []
    settings = []
    for at, key in enumerate(keys):
        role = _role(key)
        if _SETTING.fullmatch(key) or (role == "task" and role in roles):
            settings.append(at)
        elif role is None or (role in ("value", "model") and role in roles):
            scores.append(at)
        else:
            roles.setdefault(role, at)
    return roles, scores, settings


def _cells_with_role(rows: list[list[str]], roles: dict[str, int], *wanted: str) -> list[str]:
    columns = [roles[role] for role in wanted if role in roles]
    return [row[at].strip() for row in rows for at in columns if at < len(row)]


def _may_be_scores(quantities: list[str]) -> bool:
    """False for the columns of a training's log, of predictions, and of timings alone."""
    if any(_OF_TRAINING.fullmatch(name) or _OF_SAMPLES.fullmatch(name) for name in quantities):
        return False
    return not all(map(is_measurement, quantities))


def _is_likely(keys: list[str], quantities: list[str], file_name: str, has_checkpoints: bool, has_tasks: bool) -> bool:
    """Whether a table that names no benchmark has scores all the same."""
    if "seed" in keys:  # the logs of a sweep
        return False
    if has_checkpoints:
        return True
    has_losses = any("loss" in quantity for quantity in quantities)
    return (has_tasks or bool(_NAME.search(file_name))) and not has_losses


@dataclass(frozen=True)
class Layout:
    lines_above: int
    separator: str
    names: list[str]
    roles: dict[str, int]
    scores: list[int]
    """The columns that have no role, so each is a task or a metric."""
    settings: list[int]
    """The columns whose cells go into the names, since they make a score another quantity."""
    is_sure: bool
    """Its columns show that it has scores. Any other table counts as scores only where it joins a job."""

    @classmethod
    def of(cls, text: str, file_name: str) -> "Layout | None":
        """None for any other table: a training's log, predictions, a data set."""
        lines = list(islice(io.StringIO(text, newline=None), _FIRST_LINES))
        if not (header := _header_in(lines)):
            return None
        above, separator = header
        try:
            names, *rows = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True)
        except csv.Error:
            return None
        keys = list(map(_key, names))
        roles, scores, settings = _columns_by_use(keys)
        cells = partial(_cells_with_role, rows, roles)
        has_checkpoints = any(step_of(cell) is not None for cell in cells("checkpoint", "model"))
        if not (has_checkpoints or "step" in roles or any(cell.isdecimal() for cell in cells("checkpoint"))):
            return None
        if "value" in roles and not roles.keys() & {"task", "metric"}:
            scores.append(roles.pop("value"))
        quantities = [*(keys[at] for at in scores), *map(_key, cells("task", "metric"))]
        if not _may_be_scores(quantities):
            return None
        is_sure = any(map(_BENCHMARK.search, quantities)) or roles.keys() >= {"task", "metric", "value"}
        if not (is_sure or _is_likely(keys, quantities, file_name, has_checkpoints, has_tasks="task" in roles)):
            return None
        return cls(above, separator, [name.strip() for name in names], roles, sorted(scores), settings, is_sure)

    def cell(self, row: list[str], role: str) -> str:
        return row[self.roles[role]] if role in self.roles else ""

    def value(self, cell: str) -> float | None:
        """A spreadsheet that parts its columns with semicolons writes decimal commas."""
        return number((cell.replace(",", ".") if self.separator == ";" else cell).removesuffix("%"))


def _whole_step(cell: str, layout: Layout) -> int | None:
    if _GROUPED.fullmatch(cell):
        if layout.separator != ",":  # 10.000 is ten, or ten thousand
            return None
        cell = cell.replace(",", "")
    value = layout.value(cell)
    return int(value) if value is not None and value.is_integer() and 0 <= value < 2**53 else None


def _model_in(row: list[str], layout: Layout) -> Results | None:
    """The row's model and step. None for a row of totals, and if the step is not a whole number."""
    step_cell = layout.cell(row, "step")
    checkpoint = layout.cell(row, "checkpoint")
    model = layout.cell(row, "model")
    if not step_cell and (checkpoint or model).lower() in _OF_A_COLUMN:
        return None
    if checkpoint.isdecimal():
        step_cell = step_cell or checkpoint
        checkpoint = ""
    if model and checkpoint and "/" not in checkpoint:
        checkpoint = f"{model}/{checkpoint}"
    results = Results(model=checkpoint or model or None, step=_whole_step(step_cell, layout))
    if results.step is None and (step_cell or not results.model):
        return None
    return results


def _setting(name: str, cell: str, layout: Layout) -> str:
    value = layout.value(cell)
    return cell if value is None else f"{_key(name)}{value:.15g}"


def _identifying_columns(layout: Layout) -> list[int]:
    """The columns that say which score a row has."""
    others = ("value", "error", "direction", "remark")
    return [at for role, at in layout.roles.items() if role not in others] + layout.settings


def _with_text_settings(layout: Layout, rows: list[list[str]]) -> Layout:
    """Two rows of one step that differ in a column of text are two quantities, and no correction."""
    rows = [row for row in rows if len(row) == len(layout.names)]
    texts = [at for at in layout.scores if all(layout.value(row[at]) is None for row in rows)]
    values = [at for at in (*layout.scores, layout.roles.get("value")) if at is not None]
    keys = _identifying_columns(layout)
    first: dict[tuple[str, ...], list[str]] = {}
    differing = set()
    for row in rows:
        if any(layout.value(row[at]) is not None for at in values):
            other = first.setdefault(tuple(row[at] for at in keys), row)
            differing |= {at for at in texts if len({row[at].lower(), other[at].lower()} - BLANK_CELLS) > 1}
    scores = [at for at in layout.scores if at not in differing]
    return replace(layout, scores=scores, settings=sorted([*layout.settings, *differing]))


def _settings_in(row: list[str], layout: Layout) -> list[str]:
    """What goes into the names of the row's scores. lm-eval's filter may follow the metric, as in `acc,none`."""
    chosen_filter = layout.cell(row, "filter") or layout.cell(row, "metric").partition(",")[2]
    settings = [] if chosen_filter in ("", "none") else [chosen_filter]
    settings += settings_in_name(layout.cell(row, "shots"), layout.cell(row, "version"), layout.cell(row, "limit"))
    return settings + [_setting(layout.names[at], row[at], layout) for at in layout.settings]


def _score_cells(row: list[str], layout: Layout) -> list[tuple[str, str]]:
    """The name and the text of each of the row's scores."""
    metric = layout.cell(row, "metric").partition(",")[0]
    has_value = "value" in layout.roles
    cells = [(layout.names[at], row[at]) for at in layout.scores]
    if has_value:
        cells.append((metric or "score", layout.cell(row, "value")))
    elif metric and not layout.cell(row, "task"):  # a row for each metric, a column for each task
        cells = [(f"{name}/{metric}", cell) for name, cell in cells]
    if "error" in layout.roles:
        owner = cells[-1][0] if has_value or len(cells) == 1 else ""
        cells.append((owner + STANDARD_ERROR if owner else "stderr", layout.cell(row, "error")))
    return cells


def _add_scores(results: Results, row: list[str], layout: Layout, texts: set[str]) -> None:
    """Adds the names of the cells that are not numbers to `texts`."""
    task = layout.cell(row, "task")
    settings = _settings_in(row, layout)
    direction = {"true": True, "false": False}.get(layout.cell(row, "direction").lower())
    for name, cell in _score_cells(row, layout):
        if (value := layout.value(cell)) is not None:
            results.add(task, re.sub(r"^eval[/_]", "", name), settings, value, direction)
        elif cell.lower() not in BLANK_CELLS:
            texts.add(name)


def _looks_cut(rows: list[list[str]]) -> bool:
    """Whether the last cell has fewer decimal places than all those above it.

    This is stricter than a log's `looks_cut`, which wants the cells above to have one number of places.
    """
    *above, last = (len(row[-1].replace(",", ".").partition(".")[2]) for row in rows)
    return len(above) > 1 and last < min(above)


def read(file: Place, notes: list[Note], *, growing: bool) -> tuple[Layout, list[Results]]:
    """The table's layout, and the results of each row in the file's order."""
    text = document(file)
    if (layout := Layout.of(text, file.name)) is None:
        raise PermanentError(f"{file} is not a table of steps and scores.")
    lines = csv_rows(text, layout.lines_above, layout.separator, file)
    rows = {at: cells for at, cells in lines if any(cells) and cells != layout.names}
    left_out = []
    if rows and not text.endswith(("\n", "\r")) and (growing or _looks_cut(list(rows.values()))):
        last_line, _ = rows.popitem()
        left_out.append(last_line)

    layout = _with_text_settings(layout, list(rows.values()))
    all_results = []
    texts = set[str]()
    for at, row in rows.items():
        if layout.names[layout.roles.get("step", 0)] in row and not any(map(layout.value, row)):
            raise PermanentError(f"{file} has another header in line {at}. Split it there.")
        if len(row) == len(layout.names) and (results := _model_in(row, layout)):
            _add_scores(results, row, layout, texts)
            all_results.append(results)
        else:
            left_out.append(at)
    message = (
        f"{counted(len(left_out), 'line')} of {file} left out, as cut short or without a sure step: {listed(left_out)}"
    )
    notes += Note.loss("rows_left_out", message, len(left_out), of="scores")
    message = f"cells of {file} left out, since they are not numbers: {listed(sorted(texts))}"
    notes += Note.loss("cells_left_out", message, len(texts), of="scores")
    return layout, [results for results in all_results if results.scores]
