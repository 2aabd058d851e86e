"""A job's keyword arguments, and the C template that they become."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import numbers
import operator
import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Final, TypedDict, Union, cast

from . import _abi, _c
from ._errors import InvalidArgument

if TYPE_CHECKING:
    from ._job import Job, JobArray

Word = Union[str, bytes, "os.PathLike[str]"]
Duration = Union[timedelta, float]

INDEX: Final = _abi.INDEX
"""In a path, an argument or a variable, a task's index."""
HOME: Final = _abi.HOME_DIR
"""At the start of a path, the home directory."""
STDOUT: Final = -2
"""As `stderr`: wherever stdout goes. It equals `subprocess.STDOUT`."""


class Options(TypedDict, total=False):
    """The keyword arguments of `Session.submit` and `Session.submit_array`. None is the same as absent."""

    name: str | None
    cwd: Word | None
    env: Mapping[str, Word | float] | None
    """Variables on top of this process's."""
    stdin: Word | None
    stdout: Word | None
    stderr: Word | int | None
    append: bool
    """Add to the output files instead of emptying them first."""
    cpus: int | None
    """CPUs for each task: sbatch's --cpus-per-task."""
    tasks: int | None
    """sbatch's --ntasks."""
    gpus: int | str | None
    """For each node: a number, or text such as a100:2."""
    memory: int | str | None
    """For each node: bytes, or text such as 2G."""
    time_limit: Duration | None
    """A timedelta, or seconds."""
    start_after: datetime | timedelta | None
    """A datetime, or a delay from now."""
    deadline: datetime | timedelta | None
    queue: str | None
    account: str | None
    reservation: str | None
    category: str | None
    hosts: Sequence[str] | None
    """The machines that it may run on."""
    hold: bool
    rerunnable: bool
    email: Sequence[str] | None
    """Who gets mail when it ends."""
    stage_in: Mapping[Word, Word] | None
    """Files to copy before it starts, from source to destination."""
    stage_out: Mapping[Word, Word] | None
    native: str | Sequence[Word | float] | None
    """sbatch options, which override the other keywords: shell-style text, or a word in each item."""
    across: Sequence[str] | None
    """Alternative sets of sbatch options to spread the tasks over."""
    seed: int | None
    """Makes the spreading repeatable."""
    key: str | None
    """If the session has a job or array with this key, the call gives that and submits nothing."""
    after: Job | JobArray | Iterable[Job | JobArray] | None
    """It starts when these have succeeded, and is cancelled if one fails."""
    retries: int | None
    """How many more times to submit a job or task that fails."""


_MAX_TASKS = 4_000_001
# The options that map directly to one field of the template.
_TEXTS = {
    "name": "jobName",
    "cwd": "workingDirectory",
    "stdin": "inputPath",
    "stdout": "outputPath",
    "stderr": "errorPath",
    "queue": "queueName",
    "account": "accountingId",
    "reservation": "reservationId",
    "category": "jobCategory",
}
_FLAGS = {"hold": "submitAsHold", "rerunnable": "rerunnable"}
_TIMES = {"start_after": "startTime", "deadline": "deadlineTime"}
_LISTS = {"hosts": "candidateMachines", "email": "email"}
_DICTS = {"env": "jobEnvironment", "stage_in": "stageInFiles", "stage_out": "stageOutFiles"}


def seconds(duration: Duration) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if not isinstance(duration, numbers.Number):
        raise TypeError(f"expected seconds or a timedelta, not {type(duration).__name__}")
    return float(duration)


def positive(name: str, number: int) -> int:
    """Checks the range, since ctypes wraps large numbers silently and the library reads -1 as unset."""
    with _ErrorLabel(name):
        return _positive(number)


def _positive(number: int) -> int:
    if not 0 < operator.index(number) < 1 << 62:
        raise ValueError(f"it must be a positive number of a sensible size, not {number}")
    return operator.index(number)


class _ErrorLabel(str):
    """A context that prefixes the error for a bad value with the option's name."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, (TypeError, ValueError, OverflowError)):
            raise (TypeError if isinstance(error, TypeError) else InvalidArgument)(f"{self}: {error}") from None


def _encode(word: Word | float) -> bytes:
    return _c.encode(str(word) if isinstance(word, (int, float, numbers.Number)) else word)


def _text(word: Word | float) -> str:
    return os.fsdecode(_encode(word))


def _as_list(words: Iterable[Word]) -> list[Word]:
    return [words] if isinstance(words, (str, bytes)) else list(words)


def with_moments(options: Options, clock_offset: Callable[[], int]) -> Options:
    """The options with each delay as a moment by the scheduler's clock, which is that many seconds ahead."""
    moments: dict[str, Any] = dict(options)
    for name in ("start_after", "deadline"):
        if isinstance(moments.get(name), timedelta):
            with _ErrorLabel(name):
                moments[name] += datetime.now().astimezone() + timedelta(seconds=clock_offset())
    return cast(Options, moments)


def _timestamp(moment: object) -> int:
    # The session has turned a timedelta into a datetime.
    if not isinstance(moment, datetime):
        raise TypeError(f"expected a datetime or a timedelta, not {type(moment).__name__}")
    return _positive(math.ceil(moment.timestamp()))


def _memory(memory: int | str) -> str:
    if isinstance(memory, str):
        return _text(memory)
    if memory < 1 << 20:
        raise ValueError(f"it is in bytes, and {memory} is too little; for megabytes write '{memory}M'")
    return f"{math.ceil(memory / (1 << 20))}M"


def _native(given: dict[str, Any]) -> str:
    words = [] if given.get("append") else ["--open-mode=truncate"]
    if "cpus" in given:
        words.append(f"--cpus-per-task={positive('cpus', given['cpus'])}")
    if gpus := given.get("gpus"):
        words.append(shlex.quote(f"--gpus-per-node={gpus if isinstance(gpus, str) else positive('gpus', gpus)}"))
    if "memory" in given:
        with _ErrorLabel("memory"):
            words.append(shlex.quote(f"--mem={_memory(given['memory'])}"))
    with _ErrorLabel("native"):
        native = given.get("native", "")
        native = _text(native) if isinstance(native, (str, bytes)) else shlex.join(map(_text, native))
    return f"{' '.join(words)} {native}"


def index_list(indices: Iterable[int] | int) -> Sequence[int]:
    """An array's indices in rising order. A number stands for 1 to that number."""
    with _ErrorLabel("the indices"):
        if isinstance(indices, int):
            indices = range(1, indices + 1)
        if isinstance(indices, range):
            rising: Sequence[int] = indices if indices.step > 0 else indices[::-1]
        else:
            rising = sorted(map(operator.index, itertools.islice(indices, _MAX_TASKS + 1)))
        if not rising or rising[0] < 0 or rising[-1] >= 1 << 31 or len(rising) > _MAX_TASKS:
            raise ValueError(f"there must be 1 to {_MAX_TASKS} of them, each from 0 to {(1 << 31) - 1}")
        if isinstance(rising, list) and len(set(rising)) < len(rising):
            raise ValueError("one is given twice")
        return rising


def _index_text(indices: Sequence[int]) -> str:
    if isinstance(indices, range) and len(indices) > 1:
        return f"{indices[0]}-{indices[-1]}:{indices.step}"
    return ",".join(map(str, indices))


def _with_indexed_variables(program: Word, args: Sequence[Word | float], given: dict[str, Any]) -> list[Any]:
    """The command, run by `env` if a variable has INDEX, which the library fills in only in arguments."""
    with _ErrorLabel("env"):
        variables = given["env"].items() if isinstance(given.get("env"), Mapping) else ()
        indexed = [f"{_text(name)}={_text(value)}" for name, value in variables if INDEX in _text(value)]
    if not indexed:
        return [program, *args]
    given.setdefault("name", os.path.basename(_text(program)))
    # `env` would take a program with `=` in its name for one more variable.
    return ["/usr/bin/env", "--", *indexed, "/usr/bin/nice", "-n0", "--", program, *args]


@functools.lru_cache(maxsize=16)
def _base_template(**extras: str) -> _c.Owned:
    """The library's template, with the unset values and the extra attributes. Jobs share it, so it is read-only."""
    template = _c.Owned("jtemplate", "jtemplate_create")
    for name, text in extras.items():
        _c.call("set_instance_value", template, f"libdrmaa_jt_{name}".encode(), _c.encode(text))
    return template


def check_key(key: str | None) -> None:
    if key is not None and not isinstance(key, str):
        raise TypeError(f"key: expected text, not {type(key).__name__}")
    # A second line marks a retry.
    if key is not None and (not key or "\n" in key):
        raise InvalidArgument("key: it must be one line of text")


def check_names(options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; there are {', '.join(Options.__annotations__)}")


class Template:
    """A job template whose strings, lists and dicts are owned by Python, not by the library."""

    def __init__(
        self, command: Sequence[Any], options: Options, indices: Sequence[int] = (), parents: Sequence[str] = ()
    ) -> None:
        """`parents` are the ids that stand for the option `after`."""
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        check_names(options)
        program, *args = _with_indexed_variables(command[0], command[1:], given)
        self._keep_alive: list[object] = []
        native = _native(given)
        with _ErrorLabel("across"):
            placements = "\n".join(map(_text, _as_list(given.get("across", ()))))
        self.has_key = "key" in given
        self._base = _base_template(
            native=native,
            placements=placements,
            placement_seed=str(given.get("seed", "")),
            key=given.get("key", ""),
            after=" ".join(parents),
            indices=_index_text(indices),
        )
        self._fields = _abi.JTemplate.from_buffer_copy(_abi.JTemplate.from_address(self._base.address))
        self._as_parameter_ = ctypes.byref(self._fields)

        with _ErrorLabel("the program"):
            self._fields.remoteCommand = _c.encode(program)
        with _ErrorLabel("an argument"):
            self._fields.args = self._list(args) if args else None
        # With only a file for stdout, errors would be thrown away.
        if given.get("stderr", STDOUT) == STDOUT:
            given.pop("stderr", None)
            self._fields.joinFiles = True
        self._fields.emailOnTerminated = bool(given.get("email"))
        for name, value in given.items():
            with _ErrorLabel(name):
                self._set(name, value)

    def _set(self, name: str, value: Any) -> None:
        """Sets the field of an option that has one."""
        if name in _TEXTS:
            setattr(self._fields, _TEXTS[name], _c.encode(value))
        elif name in _FLAGS:
            setattr(self._fields, _FLAGS[name], bool(value))
        elif name in _TIMES:
            setattr(self._fields, _TIMES[name], _timestamp(value))
        elif name in _LISTS:
            setattr(self._fields, _LISTS[name], self._list(_as_list(value)))
        elif name in _DICTS:
            setattr(self._fields, _DICTS[name], self._dict(value))
        elif name == "tasks":
            self._fields.minSlots = _positive(value)
        elif name == "time_limit":
            self._fields.resourceLimits = self._dict({"DRMAA2_WALLCLOCK_TIME": _positive(math.ceil(seconds(value)))})

    def _keep(self, word: Word | float) -> bytes:
        encoded = _encode(word)
        self._keep_alive.append(encoded)
        return encoded

    def _list(self, words: Iterable[Word | float]) -> int:
        owned = _c.Owned("list", "list_create", _abi.STRINGLIST, None)
        self._keep_alive.append(owned)
        for word in words:
            _c.call("list_add", owned, self._keep(word))
        return owned.address

    def _dict(self, pairs: Mapping[Word, Word | float]) -> int:
        if not isinstance(pairs, Mapping):
            raise TypeError(f"expected a mapping, not {type(pairs).__name__}")
        owned = _c.Owned("dict", "dict_create", None)
        self._keep_alive.append(owned)
        for key, value in pairs.items():
            _c.call("dict_set", owned, self._keep(key), self._keep(value))
        return owned.address
