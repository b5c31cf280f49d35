"""The pages of `--help`: examples first, and then the options in groups, the usual ones on top."""

import textwrap
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

PROGRAM = "trainer-sync"

EXAMPLES: dict[str, dict[str, str]] = {
    PROGRAM: {
        "Copy finished trainings into a tracker": "push outputs/ --to mlflow",
        "Rescue a run from its console log": "push slurm-1234.out --to tensorboard",
        "Move a project to another tracker": "push wandb:team/project --to mlflow",
        "Compare runs without any tracker": "show outputs/",
    },
    "push": {
        "Copy every run below a folder": "push outputs/ --to mlflow --project sft",
        "See what a move would copy": "push wandb:team/project --to mlflow --dry-run",
        "Follow a job while it trains": "push outputs/run-1 --to tensorboard --watch",
        "Archive last week's runs": "push mlflow --since 7d --to parquet:archive",
    },
    "verify": {
        "Compare runs with their copies": "verify outputs/ --to mlflow --project sft",
        "Fail if the copy lacks anything": "verify wandb:team/project --to mlflow --all",
    },
    "remove": {
        "See what would be removed": "remove outputs/ --to mlflow --dry-run",
        "Remove the copies of some runs": "remove outputs/ --to mlflow --match 'debug-*'",
    },
    "show": {
        "List the five best runs": "show outputs/ --sort eval/loss --top 5",
        "Draw curves in the terminal": "show outputs/ --plot train/loss --smooth 0.9",
        "Average over seeds, and write a page": "show outputs/ --over seed --out runs.html",
    },
    "check": {"Look for damaged files": "check parquet:archive"},
    "trust": {
        "Trust the settings of this project": "trust",
        "Take that back": "trust --revoke",
    },
    "plugins": {"See whether a plugin loads": "plugins"},
}
"""By command: what each example does, and its arguments."""

COMMAND_GROUPS = {
    "Copy runs": "push verify remove",
    "Look at runs": "show check",
    "Set up": "trust plugins",
}

OPTION_GROUPS = {
    "Options": "--to --project --dry-run --watch --yes",
    "Which runs": "--from-project --match --run --where --status --since",
    "Which data": "--include --exclude --all --carry --files --no-mask",
    "Names and tags": "--name --tag --keys --rename",
    "Runs that the destination already has": "--live --replace --force --new --reread",
    "Reading logs and resumed jobs": (
        "--recover --join --step-key --logging-steps --steps-per-epoch --missing-step --pattern --start-time"
    ),
    "Speed and waiting": "--jobs --scheduler --timeout --interval",
    "Output and settings": "--quiet --verbose --json --debug --no-settings --help",
}
"""An option that is not listed here, such as one of a single command, goes at the end of the first group."""

_WIDEST_TERM = 22

Row = tuple[str, str]
"""A term, such as a flag with its value, and the text that explains the term."""


def _wrapped(text: str, width: int) -> list[str]:
    """Click would break a flag at its hyphen."""
    return textwrap.wrap(text, max(width, 30), break_on_hyphens=False, break_long_words=False)


def _write_rows(formatter: Any, title: str, rows: Iterable[Row], term_width: int = _WIDEST_TERM) -> None:
    indent = " " * (term_width + 4)
    formatter.write(f"\n{title}:\n")
    for term, text in rows:
        lines = [indent + line for line in _wrapped(text, formatter.width - len(indent))]
        if lines and len(term) <= term_width:
            lines[0] = f"  {term:<{term_width}}  {lines[0].lstrip()}"
        else:
            lines.insert(0, f"  {term}")
        formatter.write("\n".join(lines) + "\n")


def _write_examples(formatter: Any, command: str) -> None:
    formatter.write("\nExamples:\n")
    for purpose, arguments in EXAMPLES[command].items():
        formatter.write(f"  # {purpose}\n  {PROGRAM} {arguments}\n")


def _write_options(formatter: Any, options: Iterable[Any], context: Any) -> None:
    remaining = {}
    for option in options:
        long_flag = next(flag for flag in option.opts if flag.startswith("--"))
        remaining[long_flag] = option.get_help_record(context)
    groups: dict[str, list[Row]] = {}
    for title, flags in OPTION_GROUPS.items():
        groups[title] = [remaining.pop(flag) for flag in flags.split() if flag in remaining]
    groups["Options"] += remaining.values()
    for title, rows in groups.items():
        if rows:
            _write_rows(formatter, title, rows)


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [str(param.metavar) for param in self.params if param.param_type_name == "argument"]
        return [*arguments, "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        params: list[Any] = self.get_params(ctx)
        arguments = [(param.metavar, param.help) for param in params if param.param_type_name == "argument"]
        _write_examples(formatter, str(self.name))
        if arguments:
            _write_rows(formatter, "Arguments", arguments)
        _write_options(formatter, [param for param in params if param.param_type_name == "option"], ctx)


class Program(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, PROGRAM)
        for title, names in COMMAND_GROUPS.items():
            rows = [(name, str(self.commands[name].help).partition("\n\n")[0]) for name in names.split()]
            _write_rows(formatter, title, rows, term_width=max(map(len, self.commands)))
        options: list[Any] = self.get_params(ctx)
        _write_rows(formatter, "Options", [option.get_help_record(ctx) for option in options])
        formatter.write(f"\n`{PROGRAM} COMMAND --help` has a command's options and more examples.\n")
