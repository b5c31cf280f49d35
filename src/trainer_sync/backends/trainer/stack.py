"""What a callback can learn only from the call stack: no hook is called when `train()` raises."""

import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _calling_method(name: str) -> FrameType | None:
    methods = (frame for frame in _frames(sys._getframe()) if frame.f_code.co_varnames[:1] == ("self",))
    return next((frame for frame in methods if frame.f_code.co_name == name), None)


@dataclass(frozen=True)
class TrainCall:
    """A call of a Trainer's `train`. It holds no frame, which would keep the model's memory after an error."""

    thread: int
    code: CodeType

    @classmethod
    def current(cls) -> "TrainCall | None":
        frame = _calling_method("train")
        return cls(threading.get_ident(), frame.f_code) if frame else None

    def is_running(self) -> bool:
        """Any thread may ask."""
        return any(frame.f_code is self.code for frame in _frames(sys._current_frames().get(self.thread)))


def only_evaluates() -> bool:
    """Whether the Trainer that is logging has nothing to train on."""
    frame = _calling_method("log")
    return frame is not None and getattr(frame.f_locals["self"], "train_dataset", True) is None
