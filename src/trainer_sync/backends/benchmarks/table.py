"""Tables of scores: a step or a checkpoint, and then a column for each task, or the columns task, metric and value.

Unlike a log's, their rows are in any order, and a step that comes again is a correction and no resume.
"""

import csv
import io
import re
from dataclasses import dataclass, replace
from itertools import islice

from ...errors import PermanentError
from ...model import Note, counted, listed
from ...model.evaluation import STANDARD_ERROR
from ...storage import Place
from ...toolkit.conventions import is_measurement
from ...toolkit.readers import number
from ..log.text import document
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
_BLANKS = ("", "-", "na", "n/a", "#n/a", "null", "none")


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _role(key: str) -> str | None:
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, key)), None)


def _header_in(lines: list[str]) -> tuple[int, str] | None:
    """Its index and its separator. A title or Excel's `sep=;` may stand above it."""
    found = None
    for at, line in enumerate(lines[:10]):
        separator = max(",;\t", key=line.count)
        names = [_key(name.strip('" \n')) for name in line.split(separator)]
        if len(names) < 2:
            continue
        roles = set(map(_role, names))
        if roles & {"step", "checkpoint"} and (at == 0 or all(number(name) is None for name in names)):
            return at, separator
        if "model" in roles:  # or a line such as `Model,llama` above the header
            found = found or (at, separator)
    return found


def _columns_by_use(keys: list[str]) -> tuple[dict[str, int], list[int], list[int]]:
    """Those with a role, those with scores, and those with settings."""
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
    """It has scores wherever it lies. Any other has only a name that says so, and counts only with a job."""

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

        def cells(*wanted: str) -> list[str]:
            columns = [roles[role] for role in wanted if role in roles]
            return [row[at].strip() for row in rows for at in columns if at < len(row)]

        has_checkpoints = any(step_of(cell) is not None for cell in cells("checkpoint", "model"))
        if not (has_checkpoints or "step" in roles or any(cell.isdecimal() for cell in cells("checkpoint"))):
            return None
        if "value" in roles and not roles.keys() & {"task", "metric"}:
            scores.append(roles.pop("value"))
        quantities = [*(keys[at] for at in scores), *map(_key, cells("task", "metric"))]
        if any(_OF_TRAINING.fullmatch(it) or _OF_SAMPLES.fullmatch(it) for it in quantities):
            return None
        if all(map(is_measurement, quantities)):
            return None
        is_sure = any(map(_BENCHMARK.search, quantities)) or roles.keys() >= {"task", "metric", "value"}
        is_likely = has_checkpoints or "task" in roles or _NAME.search(file_name)
        if "seed" in keys and not is_sure:  # the logs of a sweep
            return None
        has_losses = any("loss" in quantity for quantity in quantities)
        if not (is_sure or has_checkpoints or (is_likely and not has_losses)):
            return None
        return cls(above, separator, [name.strip() for name in names], roles, sorted(scores), settings, is_sure)

    def cell(self, row: list[str], role: str) -> str:
        return row[self.roles[role]] if role in self.roles else ""

    def value(self, cell: str) -> float | None:
        """A spreadsheet that parts its columns with semicolons writes decimal commas."""
        return number((cell.replace(",", ".") if self.separator == ";" else cell).removesuffix("%"))


def _model_in(row: list[str], layout: Layout) -> Results | None:
    """None if the row's step is no whole number."""
    step, checkpoint, model = (layout.cell(row, role) for role in ("step", "checkpoint", "model"))
    if not step and (checkpoint or model).lower() in _OF_A_COLUMN:
        return None
    if checkpoint.isdecimal():
        step = step or checkpoint
        checkpoint = ""
    if model and checkpoint and "/" not in checkpoint:
        checkpoint = f"{model}/{checkpoint}"
    if _GROUPED.fullmatch(step):
        if layout.separator != ",":  # 10.000 is ten, or ten thousand
            return None
        step = step.replace(",", "")
    results = Results(model=checkpoint or model or None)
    if (value := layout.value(step)) is not None and value.is_integer() and 0 <= value < 2**53:
        results.step = int(value)
    elif step or not results.model:
        return None
    return results


def _setting(name: str, cell: str, layout: Layout) -> str:
    value = layout.value(cell)
    return cell if value is None else f"{_key(name)}{value:.15g}"


def _with_text_settings(layout: Layout, rows: list[list[str]]) -> Layout:
    """Two rows of one step that differ in a column of text are two quantities, and no correction."""
    rows = [row for row in rows if len(row) == len(layout.names)]
    texts = [at for at in layout.scores if all(layout.value(row[at]) is None for row in rows)]
    values = [at for at in (*layout.scores, layout.roles.get("value")) if at is not None]
    keys = [at for role, at in layout.roles.items() if role not in ("value", "error", "direction", "remark")]
    first: dict[tuple[str, ...], list[str]] = {}
    differing = set()
    for row in rows:
        if any(layout.value(row[at]) is not None for at in values):
            other = first.setdefault(tuple(row[at] for at in keys + layout.settings), row)
            differing |= {at for at in texts if len({row[at].lower(), other[at].lower()} - set(_BLANKS)) > 1}
    scores = [at for at in layout.scores if at not in differing]
    return replace(layout, scores=scores, settings=sorted([*layout.settings, *differing]))


def _add_scores(results: Results, row: list[str], layout: Layout, texts: set[str]) -> None:
    task = layout.cell(row, "task")
    chosen = layout.cell(row, "filter")
    metric, _, in_metric = layout.cell(row, "metric").partition(",")
    settings = [it for it in (chosen or in_metric,) if it not in ("", "none")]
    settings += settings_in_name(*(layout.cell(row, role) for role in ("shots", "version", "limit")))
    settings += [_setting(layout.names[at], row[at], layout) for at in layout.settings]
    direction = {"true": True, "false": False}.get(layout.cell(row, "direction").lower())
    cells = [(layout.names[at], row[at]) for at in layout.scores]
    if metric and not task and "value" not in layout.roles:  # a row for each metric, a column for each task
        cells = [(f"{name}/{metric}", cell) for name, cell in cells]
    alone = metric or "score"
    if "value" in layout.roles:
        cells.append((alone, layout.cell(row, "value")))
    if "error" in layout.roles:
        owner = cells[-1][0] if "value" in layout.roles or len(cells) == 1 else ""
        cells.append((owner + STANDARD_ERROR if owner else "stderr", layout.cell(row, "error")))
    for name, cell in cells:
        if (value := layout.value(cell)) is not None:
            results.add(task, re.sub(r"^eval[/_]", "", name), settings, value, direction)
        elif cell.lower() not in _BLANKS:
            texts.add(name)


def _looks_cut(rows: list[list[str]]) -> bool:
    """Whether the last cell has fewer decimal places than all those above it."""
    *above, last = (len(row[-1].replace(",", ".").partition(".")[2]) for row in rows)
    return len(above) > 1 and last < min(above)


def read(file: Place, notes: list[Note], *, growing: bool) -> tuple[Layout, list[Results]]:
    """One for each row, in the file's order."""
    text = document(file)
    if (layout := Layout.of(text, file.name)) is None:
        raise PermanentError(f"{file} is no table of steps and scores.")
    lines = islice(io.StringIO(text, newline=None), layout.lines_above, None)
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]) and cells != layout.names:
                rows[layout.lines_above + reader.line_num] = cells
    except csv.Error as error:
        at = layout.lines_above + reader.line_num
        raise PermanentError(f"{file} is not valid CSV near line {at}: {error}.") from error
    left_out = []
    if rows and not text.endswith(("\n", "\r")) and (growing or _looks_cut(list(rows.values()))):
        left_out.append(rows.popitem()[0])

    layout = _with_text_settings(layout, list(rows.values()))
    found = []
    texts = set[str]()
    for at, row in rows.items():
        if layout.names[layout.roles.get("step", 0)] in row and not any(map(layout.value, row)):
            raise PermanentError(f"{file} has another header in line {at}. Split it there.")
        if len(row) == len(layout.names) and (results := _model_in(row, layout)):
            _add_scores(results, row, layout, texts)
            found.append(results)
        else:
            left_out.append(at)
    said = (
        f"{counted(len(left_out), 'line')} of {file} left out, as cut short or without a sure step: {listed(left_out)}"
    )
    notes += Note.loss("rows_left_out", said, len(left_out), of="scores")
    said = f"cells of {file} left out, as not numbers: {listed(sorted(texts))}"
    notes += Note.loss("cells_left_out", said, len(texts), of="scores")
    return layout, [results for results in found if results.scores]
