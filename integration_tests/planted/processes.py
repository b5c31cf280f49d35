"""A command in a process of its own, which is killed or paused just before one of its writes."""

import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress

_WRITES = {"write", "replace", "rename", "unlink", "remove", "rmdir", "mkdir", "commit", "executemany", "sendall"}
_FORK = multiprocessing.get_context("fork")  # a new interpreter would spend seconds on imports


class Command:
    """Calls a function that returns a report. With `stop_at`, it stands still before that write, counted from 1."""

    def __init__(self, function, stop_at=None):
        self._pipe, theirs = _FORK.Pipe()
        self._process = _FORK.Process(target=_work, args=(function, stop_at, theirs))
        self._process.start()
        theirs.close()
        self.report, self.writes = None, 0

    def has_stopped(self):
        """Waits until it stands still, or has ended with a `report`."""
        assert self._pipe.poll(180), "the command hangs"
        message = self._pipe.recv()
        if message == "stopped":
            return True
        self._process.join()
        if isinstance(message, Exception):
            raise message
        self.report, self.writes = message
        return False

    def give_time(self):
        """It ends meanwhile, or waits for a lock. Either is a fair order of events."""
        self._pipe.poll(0.4)

    def kill(self):
        os.kill(self._process.pid, signal.SIGKILL)
        self._process.join()

    def go_on(self):
        with suppress(BrokenPipeError):  # only a background thread stood still, and the command has ended
            self._pipe.send("go on")

    def result(self):
        assert not self.has_stopped()
        return self.report


def _work(function, stop_at, pipe):
    writes = 0

    def count(frame, event, called):
        nonlocal writes
        if event == "c_call" and _is_write(called):
            writes += 1
            if writes == stop_at:
                pipe.send("stopped")
                pipe.recv()

    threading.setprofile(count)
    sys.setprofile(count)
    try:
        result = function(), writes
    except Exception as error:
        result = RuntimeError(repr(error))
    sys.setprofile(None)
    pipe.send(result)


def _is_write(called):
    """To a file, a database or a socket. Strings and lists have methods of the same names."""
    if called.__name__ not in _WRITES:
        return False
    return called.__module__ == "posix" or type(called.__self__).__module__ != "builtins"
