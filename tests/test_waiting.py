"""The toolkit's way to wait, and what HTTP connections share."""

import threading
import time
from email.utils import formatdate
from itertools import count, islice, repeat
from types import SimpleNamespace

import pytest

from trainer_sync.toolkit import backoff, poll, sleep
from trainer_sync.toolkit.http import asked_pause
from trainer_sync.toolkit.waiting import call_in_threads, raise_if_stopped, stopping_on


def test_pauses_grow_up_to_the_longest():
    assert list(islice(backoff(1, 5), 5)) == [1, 2, 4, 5, 5]


def test_a_poll_gives_up_when_its_time_or_its_pauses_have_run_out():
    assert not poll(lambda: False, 0.01, repeat(600))
    answers = iter([False, False, False, True])
    assert not poll(lambda: next(answers), None, [0, 0])
    assert poll(lambda: next(answers), 0, [])


def test_a_poll_outlasts_its_timeout_while_there_is_progress():
    answers = iter([False, False, False, True])
    assert poll(lambda: next(answers), 0.1, repeat(0.1), progress=count().__next__)


def test_a_stopped_thread_may_tidy_up_but_not_pause():
    stop = threading.Event()
    stop.set()
    with stopping_on(stop):
        with pytest.raises(KeyboardInterrupt):
            raise_if_stopped()
        raise_if_stopped()
        with pytest.raises(KeyboardInterrupt):
            sleep(600)
    sleep(0)


def test_stopping_a_thread_ends_the_pauses_of_the_calls_that_it_has_spread_over_threads():
    stop = threading.Event()
    ended = threading.Event()

    def pause(seconds):
        stop.set()
        try:
            sleep(seconds)
        finally:
            ended.set()

    with stopping_on(stop), pytest.raises(KeyboardInterrupt):
        call_in_threads(pause, [600, 600], 2)
    assert ended.wait(30)


def test_retry_after_is_a_number_or_a_date():
    def asked(text):
        return asked_pause(SimpleNamespace(headers={"Retry-After": text}))

    assert [asked(text) for text in ("7", "1.5", "", "soon", "-1", formatdate(0))] == [7, 1.5, None, None, None, None]
    assert 3000 < asked(formatdate(time.time() + 3600, usegmt=True)) <= 3600
