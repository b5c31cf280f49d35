"""Our errors. Each message names the file or server, the cause and the way out."""

import errno
import re
from collections.abc import Iterable


class TrainerSyncError(Exception):
    """The root of every error that trainer-sync raises on purpose."""


class UsageError(TrainerSyncError):
    """The request cannot work as given, or there is nothing to read."""


class PermanentError(TrainerSyncError):
    """One run cannot be read or written, and trying again would not help."""


class TemporaryError(TrainerSyncError):
    """A fault that may pass. The failed call may or may not have been applied."""


class OutdatedError(TemporaryError):
    """`create` or a first `update` found the run changed by another writer, and has sent nothing of the plan."""


def explain(error: Exception, where: str) -> TrainerSyncError:
    """Any failure at `where` as one of our errors."""
    if isinstance(error, TrainerSyncError):
        return error
    explained: TrainerSyncError
    if isinstance(error, ConnectionError | TimeoutError):
        explained = TemporaryError(f"{where}: {error}. Check the connection and run the same command again.")
    elif isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        way_out = "Free some space and run the same command again" if full else "Check the path and its permissions"
        explained = PermanentError(f"{error.filename or where}: {error.strerror or error}. {way_out}.")
    else:
        explained = PermanentError(f"{where}: {type(error).__name__}: {brief(error)}. --debug shows the traceback.")
    explained.__cause__ = error
    return explained


def unless_temporary(error: Exception, where: str) -> TrainerSyncError:
    """Returns the error of an optional step, to be noted. A temporary error is raised instead, for a retry."""
    if isinstance(failure := explain(error, where), TemporaryError):
        raise error
    return failure


def root_cause(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


def brief(message: object) -> str:
    """The first line of another program's message."""
    return str(message).strip().partition("\n")[0][:300].rstrip(". ")


def missing_extra(feature: str, extra: str) -> UsageError:
    return UsageError(
        f"{feature} needs the '{extra}' extra. In your clone of trainer-sync, run: pip install \".[{extra}]\""
    )


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """A sentence with the nearest names, to append to a message. Empty if none is near."""
    from difflib import get_close_matches

    names = sorted(set(known), key=lambda name: (len(name), name))
    abbreviated = [name for name in names if wanted.lower() in _abbreviations(name)]
    abbreviated.sort(key=lambda name: "learning" not in name)  # a Trainer has `local_rank` too
    ranked = [*get_close_matches(wanted, names, cutoff=0.8), *abbreviated, *get_close_matches(wanted, names)]
    nearest = list(dict.fromkeys(ranked))[:3]
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""


def _abbreviations(name: str) -> list[str]:
    """People shorten a name to one of its words, or to its initials, as in `lr`."""
    last_part = re.split(r"[/.]", name.lower())[-1]
    words = re.findall(r"[^\W_]+", last_part)
    initials = "".join(word[0] for word in words)
    return [*words, initials]
