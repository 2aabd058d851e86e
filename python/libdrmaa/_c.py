"""Calling the library: errors become exceptions, and what it allocates is freed.

Calls release the GIL, except those that never block: for them, a switch of threads would cost more than the call.
"""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

from . import _abi
from ._errors import BY_CODE, Error, InvalidArgument
from ._files import library_path


@functools.cache
def _functions() -> dict[str, Any]:
    path = library_path()
    try:
        cdll, pydll = ctypes.CDLL(str(path)), ctypes.PyDLL(str(path))
        functions = {name: (pydll if name in _abi.NON_BLOCKING else cdll)[f"drmaa2_{name}"] for name in _abi.FUNCTIONS}
    except (OSError, AttributeError) as error:
        raise Error(f"{path} can't be used as libdrmaa: {error}") from None
    for name, (result, *parameters) in _abi.FUNCTIONS.items():
        functions[name].restype, functions[name].argtypes = result, parameters
    return functions


@functools.cache
def function(name: str) -> Any:
    """A function whose result the caller checks."""
    return _functions()[name]


def last_error() -> Error:
    code = function("lasterror")()
    return BY_CODE.get(code, Error)(take_string(function("lasterror_text")()))


def call(name: str, *args: object) -> None:
    """Calls a function that returns an error code."""
    if function(name)(*args):
        raise last_error()


def pointer(name: str, *args: object) -> int:
    """Calls a function that returns NULL on failure."""
    address: int | None = function(name)(*args)
    if not address:
        raise last_error()
    return address


def encode(text: str | bytes | os.PathLike[str]) -> bytes:
    try:
        encoded = os.fsencode(text)
    except UnicodeEncodeError as error:
        raise InvalidArgument(str(error)) from None
    if b"\0" in encoded:
        raise InvalidArgument(f"{text!r:.120} holds a NUL byte")
    return encoded


def decode(text: bytes | None) -> str | None:
    return None if text is None else os.fsdecode(text)


def take_string(address: int | None) -> str:
    """Reads a string and frees it. NULL is empty."""
    if not address:
        return ""
    text = os.fsdecode(ctypes.string_at(address))
    function("string_free")(ctypes.byref(ctypes.c_void_p(address)))
    return text


def items(address: int | None) -> list[int]:
    """The addresses of a list's elements. The list still owns them."""
    get = function("list_get")
    return [get(address, index) for index in range(function("list_size")(address) if address else 0)]


def strings(name: str, *args: object) -> list[str]:
    """Calls a function that returns a list of strings."""
    texts = Owned("list", name, *args)
    return [os.fsdecode(ctypes.string_at(text)) for text in items(texts.address)]


class Owned:
    """An object that the library allocated. It is freed with its last reference, so never during a call on it."""

    address = 0

    def __init__(self, kind: str, constructor: str, *args: object) -> None:
        self._free = function(f"{kind}_free")
        self._as_parameter_ = ctypes.c_void_p()
        self._slot = ctypes.byref(self._as_parameter_)
        self._as_parameter_.value = self.address = pointer(constructor, *args)

    def __del__(self) -> None:
        if self.address:
            self._free(self._slot)


class Element:
    """One element of a list, which it keeps alive."""

    def __init__(self, owner: Owned, address: int) -> None:
        self._owner, self.address, self._as_parameter_ = owner, address, ctypes.c_void_p(address)


def job_id(job: Owned | Element) -> str:
    return os.fsdecode(_abi.J.from_address(job.address).id)


class StoredJob:
    """A job's handle in Python's own memory. The library finds the job by its id and its session's name."""

    def __init__(self, session: str, job_id: str) -> None:
        self._as_parameter_ = ctypes.byref(_abi.J(encode(job_id), encode(session)))


def elements(name: str, *args: object) -> list[Element]:
    """Calls a function that returns a list."""
    owner = Owned("list", name, *args)
    return [Element(owner, address) for address in items(owner.address)]
