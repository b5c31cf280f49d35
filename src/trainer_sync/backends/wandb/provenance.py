"""Who started a run, from which code and with which command, as tags."""

import json
import re
from collections.abc import Mapping
from typing import Any

USER = "wandb.user"
COMMIT = "wandb.git.commit"
REMOTE = "wandb.git.remote"
PROGRAM = "wandb.program"
COMMAND = "wandb.command"
TAGS = frozenset({USER, COMMIT, REMOTE, PROGRAM, COMMAND})
_ARGUMENT = re.compile(r"(--[\w.-]+=)?(.*)", re.DOTALL)


def _quoted(argument: str) -> str:
    """In a form in which masking finds the whole value of a flag, whatever characters that has."""
    parts = _ARGUMENT.fullmatch(argument)
    assert parts is not None
    if re.fullmatch(r"[\w@%+=:./-]+", parts[2]):
        return argument
    return (parts[1] or "") + json.dumps(parts[2], ensure_ascii=False)


def tags_from(environment: Any) -> dict[str, str]:
    """From data in the form of `wandb-metadata.json`. The host and its folders stay out of the tags."""
    if not isinstance(environment, Mapping):
        return {}
    git = environment.get("git")
    if not isinstance(git, Mapping):
        git = {}
    program = environment.get("codePath") or re.split(r"[/\\]", str(environment.get("program") or ""))[-1]
    tags = {USER: environment.get("username"), COMMIT: git.get("commit"), REMOTE: git.get("remote"), PROGRAM: program}
    arguments = environment.get("args")
    if arguments and isinstance(arguments, list):
        tags[COMMAND] = " ".join([str(program), *(_quoted(str(argument)) for argument in arguments)]).strip()
    return {name: str(value) for name, value in tags.items() if value}
