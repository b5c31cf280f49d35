"""Ctrl-C and SIGTERM end a command within two seconds of waiting, whatever it waits for.

A signal raises `KeyboardInterrupt` once. That is not enough: cleaning up, or the closing pass of `--watch`, may meet
the same silent server again, and a driver that blocks in C never sees the exception. So a watchdog interrupts again,
and in the end leaves the process. That is as safe as a kill, which every write survives.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

INTERRUPTED = "Interrupted. Run the same command again to finish."
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_TICK_SECONDS = 0.1
_INTERRUPT_AT_TICKS = (11, 13)
_EXIT_AT_TICK = 16
_SHOW_CURSOR = "\x1b[?25h"


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """For the whole life of a process: the watchdog stays, since exit handlers can wait too."""
    # A scheduler stops a job with SIGTERM, and a script's background job starts with SIGINT ignored.
    for number in _SIGNALS:
        signal.signal(number, signal.default_int_handler)
    # Python's handlers run only between the main thread's instructions, but this socket is written to at once.
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)
    finished = threading.Event()
    threading.Thread(target=_watch, args=(receiver, finished), name="trainer-sync-signals", daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _watch(signals: socket.socket, finished: threading.Event) -> None:
    while signals.recv(1)[0] not in _SIGNALS:
        pass
    from ..toolkit.waiting import shutdown

    shutdown.begin()
    idle_ticks = 0
    while idle_ticks < _EXIT_AT_TICK:
        cpu_seconds = time.process_time()
        if shutdown.progressed.wait(_TICK_SECONDS):
            shutdown.progressed.clear()
            idle_ticks = 0
        elif time.process_time() - cpu_seconds < _TICK_SECONDS / 10:  # work is no wait, and is not cut short
            idle_ticks += 1
            if idle_ticks in _INTERRUPT_AT_TICKS and not finished.is_set():
                _interrupt_main_thread()
    if not finished.is_set():
        with suppress(OSError):
            cursor = _SHOW_CURSOR if os.isatty(2) else ""  # the progress bars hide it
            os.write(2, f"{cursor}{INTERRUPTED}\n".encode())
    os._exit(130)


def _interrupt_main_thread() -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:  # only the thread that gets a signal is woken from a system call
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
