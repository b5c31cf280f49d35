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
    """The argument, quoted so that masking finds the whole value of a flag, whatever characters that has."""
    parts = _ARGUMENT.fullmatch(argument)
    assert parts is not None
    flag, value = parts.groups(default="")
    if re.fullmatch(r"[\w@%+=:./-]+", value):
        return argument
    return flag + json.dumps(value, ensure_ascii=False)


def tags_from(environment: Any) -> dict[str, str]:
    """Tags from data in the form of `wandb-metadata.json`. The host and its folders are left out."""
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
