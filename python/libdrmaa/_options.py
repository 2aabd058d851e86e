"""A job's keyword arguments, and the C template that they become."""

from __future__ import annotations

import ctypes
import math
import operator
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Final, TypedDict, Union

from . import _abi, _c
from ._errors import InvalidArgument

Word = Union[str, bytes, "os.PathLike[str]"]
Duration = Union[timedelta, float]

INDEX: Final = _abi.INDEX
"""In a path or an argument, a task's index."""
HOME: Final = _abi.HOME_DIR
"""At the start of a path, the home directory."""
STDOUT: Final = -2
"""As `stderr`: wherever stdout goes. It equals `subprocess.STDOUT`."""


class Options(TypedDict, total=False):
    """The keyword arguments of `Session.submit` and `Session.submit_array`. None is the same as absent."""

    name: str | None
    cwd: Word | None
    env: Mapping[str, Word] | None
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
    memory: int | str | None
    """For each node: bytes, or text such as 2G."""
    time_limit: Duration | None
    """A timedelta, or seconds."""
    start_after: datetime | timedelta | None
    """A moment, or how long from now."""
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
    native: str | Sequence[str] | None
    """sbatch options, which beat the others: shell-style text, or a word in each item."""
    across: Sequence[str] | None
    """Alternative sets of sbatch options to spread the tasks over."""
    seed: int | None
    """Makes the spreading repeatable."""


# The options that are one field of the template, as they are.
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
_MOMENTS = {"start_after": "startTime", "deadline": "deadlineTime"}
_LISTS = {"hosts": "candidateMachines", "email": "email"}
_DICTS = {"env": "jobEnvironment", "stage_in": "stageInFiles", "stage_out": "stageOutFiles"}


def seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def positive(name: str, number: int) -> int:
    """Also keeps ctypes from wrapping a large number round, and -1 from meaning unset."""
    if not 0 < operator.index(number) < 1 << 62:
        raise InvalidArgument(f"{name} must be a positive number of a sensible size, not {number}")
    return number


def _several(words: Iterable[Word]) -> list[Word]:
    return [words] if isinstance(words, str) else list(words)


class Template:
    """A job template whose strings, lists and dicts stay Python's to free."""

    def __init__(self, program: Word, args: Sequence[Word | float], options: Options) -> None:
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unknown option {min(unknown)!r}; there are {', '.join(Options.__annotations__)}")
        self._kept: list[object] = []
        # The library's own template supplies the unset values and holds the extra attributes.
        self._blank = _c.Owned("jtemplate", "jtemplate_create")
        for attribute, text in self._extras(given).items():
            _c.call("set_instance_value", self._blank, b"libdrmaa_jt_" + attribute, _c.encode(text))
        fields = _abi.JTemplate.from_buffer_copy(_abi.JTemplate.from_address(self._blank.address))
        self._as_parameter_ = ctypes.pointer(fields)

        fields.remoteCommand = _c.encode(program)
        fields.args = self._list(str(arg) if isinstance(arg, (int, float)) else arg for arg in args)
        # With only a file for stdout, errors would be thrown away.
        if given.get("stderr", STDOUT) == STDOUT:
            given.pop("stderr", None)
            fields.joinFiles = True
        fields.emailOnTerminated = bool(given.get("email"))
        for name, value in given.items():
            if name in _TEXTS:
                setattr(fields, _TEXTS[name], _c.encode(value))
            elif name in _FLAGS:
                setattr(fields, _FLAGS[name], bool(value))
            elif name in _MOMENTS:
                moment = datetime.now().astimezone() + value if isinstance(value, timedelta) else value
                setattr(fields, _MOMENTS[name], positive(name, math.ceil(moment.timestamp())))
            elif name in _LISTS:
                setattr(fields, _LISTS[name], self._list(_several(value)))
            elif name in _DICTS:
                setattr(fields, _DICTS[name], self._dict(value))
            elif name == "tasks":
                fields.minSlots = positive(name, value)
            elif name == "time_limit":
                limit = positive(name, math.ceil(seconds(value)))
                fields.resourceLimits = self._dict({"DRMAA2_WALLCLOCK_TIME": str(limit)})

    @staticmethod
    def _extras(given: dict[str, Any]) -> dict[bytes, str]:
        words = [] if given.get("append") else ["--open-mode=truncate"]
        if "cpus" in given:
            words.append(f"--cpus-per-task={positive('cpus', given['cpus'])}")
        memory = given.get("memory")
        if isinstance(memory, str):
            words.append(f"--mem={memory}")
        elif memory is not None:
            if memory < 1 << 20:
                raise InvalidArgument(
                    f"memory is in bytes, and {memory} is too little; for megabytes write '{memory}M'"
                )
            words.append(f"--mem={math.ceil(memory / (1 << 20))}M")
        native = given.get("native", "")
        return {
            b"native": f"{shlex.join(words)} {native if isinstance(native, str) else shlex.join(native)}",
            b"placements": "\n".join(map(os.fsdecode, _several(given.get("across", ())))),
            b"placement_seed": str(given.get("seed", "")),
        }

    def _keep(self, word: Word) -> bytes:
        encoded = _c.encode(word)
        self._kept.append(encoded)
        return encoded

    def _list(self, words: Iterable[Word]) -> int:
        owned = _c.Owned("list", "list_create", _abi.STRINGLIST, None)
        self._kept.append(owned)
        for word in words:
            _c.call("list_add", owned, self._keep(word))
        return owned.address

    def _dict(self, pairs: Mapping[Word, Word]) -> int:
        owned = _c.Owned("dict", "dict_create", None)
        self._kept.append(owned)
        for key, value in pairs.items():
            _c.call("dict_set", owned, self._keep(key), self._keep(value))
        return owned.address
