"""Reads the data in `training_args.bin` from its pickle's opcodes. Nothing in it is imported, called or unpickled."""

import io
import pickletools
import warnings
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...errors import PermanentError, brief
from ...storage import Place, as_text
from ...toolkit.readers import refuse_lfs_pointer
from .jsonfile import parse_json

MAX_PICKLE_BYTES = 4 * 2**20
_MAX_DEPTH = 32
# A few bytes can name one list inside itself many times over.
_MAX_VALUES = 200_000
_MAX_CHARACTERS = 4 * MAX_PICKLE_BYTES
# Attributes that are no arguments: the Trainer derives them from the machine.
_NEVER_LOGGED = ("distributed_state", "deepspeed_plugin", "hf_deepspeed_config", "fsdp_plugin_args", "mixed_precision")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTE")
_OBJECT_OPCODES = ("GLOBAL", "STACK_GLOBAL", "REDUCE", "NEWOBJ", "NEWOBJ_EX", "BUILD", "BINPERSID")


@dataclass(eq=False)
class _Name:
    """A class or function, as text."""

    name: str


@dataclass(eq=False)
class _Call:
    """An object that the pickle would have built."""

    maker: Any
    arguments: Any
    state: Any = None


class _Machine:
    """Follows a pickle's opcodes, and builds only plain data: lists, dicts, `_Name`s and `_Call`s."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def _take(self, count: int | None = None) -> list[Any]:
        """The top values: `count` of them, or those above the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("the stack is empty")
        values = self.stack[start:]
        del self.stack[start:]
        return values

    def _fill(self, values: list[Any], *, pairs: bool) -> None:
        target = self.stack[-1]
        if isinstance(target, _Call):  # an OrderedDict, or a subclass of list
            target.state = target.state or ({} if pairs else [])
            target = target.state
        if pairs:
            keys = (self._key(key) for key in values[::2])
            target.update(zip(keys, values[1::2], strict=True))
        else:
            target.extend(values)

    @staticmethod
    def _key(key: Any) -> str:
        if isinstance(key, _Call) and isinstance(key.arguments, list) and key.arguments:  # an enum
            key = key.arguments[0]
        return str(key) if isinstance(key, str | int | float | None) else f"<{type(key).__name__}>"

    def run(self, stream: io.BytesIO) -> Any:
        for opcode, argument, _ in pickletools.genops(stream):
            if opcode.name == "STOP":
                break
            self._step(opcode.name, argument)
        return self.stack.pop()

    def _step(self, op: str, argument: Any) -> None:
        if op.endswith("PUT") or op == "MEMOIZE":
            self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
        elif op.endswith("GET"):
            self.stack.append(self.memo[argument])
        elif op in _CONSTANTS:
            self.stack.append(_CONSTANTS[op])
        elif any(word in op for word in _LITERALS):
            self.stack.append(argument)
        elif op == "MARK":
            self.marks.append(len(self.stack))
        elif op == "POP":
            self._take(1)
        elif op == "POP_MARK":
            self._take()
        elif op in _OBJECT_OPCODES:
            self._object_step(op, argument)
        elif op not in ("PROTO", "FRAME"):
            self._container_step(op)

    def _object_step(self, op: str, argument: Any) -> None:
        """Note what the pickle would have imported or called."""
        match op:
            case "GLOBAL" | "STACK_GLOBAL":
                # The argument of GLOBAL is "module name". STACK_GLOBAL has the two on the stack.
                name = argument or self._take(2)[1]
                self.stack.append(_Name(self._key(name).split()[-1]))
            case "REDUCE" | "NEWOBJ":
                maker, arguments = self._take(2)
                self.stack.append(_Call(maker, arguments))
            case "NEWOBJ_EX":
                maker, arguments, _keywords = self._take(3)
                self.stack.append(_Call(maker, arguments))
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case "BINPERSID":  # a tensor's storage
                self.stack[-1] = _Name("tensor")

    def _container_step(self, op: str) -> None:
        """Tuples and sets become lists."""
        match op:
            case "EMPTY_DICT":
                self.stack.append({})
            case "EMPTY_LIST" | "EMPTY_TUPLE" | "EMPTY_SET":
                self.stack.append([])
            case "LIST" | "TUPLE" | "FROZENSET":
                self.stack.append(self._take())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self.stack.append(self._take(int(op[-1])))
            case "DICT":
                values = self._take()
                self.stack.append({})
                self._fill(values, pairs=True)
            case "APPEND":
                self._fill(self._take(1), pairs=False)
            case "APPENDS" | "ADDITEMS":
                self._fill(self._take(), pairs=False)
            case "SETITEM":
                self._fill(self._take(2), pairs=True)
            case "SETITEMS":
                self._fill(self._take(), pairs=True)
            case _:
                raise ValueError(f"it uses the opcode {op}")


class _Plain:
    """Converts to what `TrainingArguments.to_dict` gives: an enum is its value, an object its public attributes."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def __call__(self, value: Any, depth: int = 0) -> Any:
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if self._values > _MAX_VALUES or self._characters > _MAX_CHARACTERS or depth > _MAX_DEPTH:
            raise ValueError(f"it is past the limit of {_MAX_VALUES:,} values or {_MAX_DEPTH} levels")
        if isinstance(value, dict):
            return {self(key): self(inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, list):
            return [self(inner, depth + 1) for inner in value]
        if isinstance(value, _Name):
            return self(value.name)
        if isinstance(value, _Call):
            return self(self._content(value), depth + 1)
        if isinstance(value, int) and value.bit_length() > 1024:
            raise ValueError("it holds a number past the range of float64")
        return "<bytes>" if isinstance(value, bytes | bytearray) else value

    @staticmethod
    def _content(call: _Call) -> Any:
        if isinstance(call.state, dict):
            return {key: inner for key, inner in call.state.items() if not key.startswith("_")}
        maker = call.maker.name if isinstance(call.maker, _Name) else ""
        arguments = call.arguments
        if maker.endswith("Path") and all(isinstance(part, str) for part in arguments):
            if sum(map(len, arguments)) <= MAX_PICKLE_BYTES:
                return "/".join(arguments).replace("//", "/")
        elif len(arguments) == 1 or maker == "getattr":
            return arguments[-1]
        return call.state or arguments or call.maker


def _pickle_in(data: bytes) -> tuple[io.BytesIO, int]:
    """The stream of pickles, and which of them holds the object."""
    if not data.startswith(b"PK"):
        # torch before 1.6 wrote a magic number, a version and a system description first.
        return io.BytesIO(data), 3 if data[2:4] == b"\x8a\x0a" else 0
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        [entry] = [entry for entry in archive.infolist() if entry.filename.endswith("/data.pkl")]
        if entry.file_size > MAX_PICKLE_BYTES or entry.compress_type > zipfile.ZIP_DEFLATED:
            raise ValueError(f"its pickle is past the limit of {MAX_PICKLE_BYTES // 2**20} MiB")
        with archive.open(entry) as member:
            return io.BytesIO(member.read(MAX_PICKLE_BYTES)), 0


@lru_cache(maxsize=2)
def _arguments_in(data: bytes) -> dict[str, Any]:
    """Cached, since each of a run's checkpoints has the same file."""
    with warnings.catch_warnings(action="ignore"):  # a damaged string can warn of its escapes
        stream, position = _pickle_in(data)
        for _ in range(position):
            _Machine().run(stream)
        pickled = _Machine().run(stream)
    if isinstance(pickled, _Call) and isinstance(pickled.state, dict):
        for name in _NEVER_LOGGED:
            pickled.state.pop(name, None)
    arguments = _Plain()(pickled)
    if not isinstance(arguments, dict):
        raise ValueError("it holds no training arguments")
    return arguments


def read_arguments(file: Place) -> dict[str, Any]:
    data = file.read(MAX_PICKLE_BYTES)
    refuse_lfs_pointer(data, file)
    # Some trainers write `args.to_json_string()` under this name. No pickle begins with a brace.
    if as_text(data[:64]).lstrip().startswith("{"):
        return dict(parse_json(data, file))
    try:
        return dict(_arguments_in(data))
    except Exception as error:
        # The cause may quote the file, which holds a token, so only our own words are passed on.
        ours = brief(error) if str(error).startswith(("it ", "its ")) else "it is damaged, or is not a pickle"
        raise PermanentError(f"{file} cannot be read: {ours}.") from None
