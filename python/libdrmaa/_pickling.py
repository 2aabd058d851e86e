"""Pickling an Executor's calls. Only an executor needs cloudpickle, so it is imported on first use."""

from __future__ import annotations

import builtins
import dis
import functools
import importlib
import marshal
import types

from ._call import HELPERS_GLOBALS, HELPERS_MODULE

_HELPERS = ("_builtin_type", "_function_setstate", "_make_empty_cell", "_make_function", "subimport")


def dumps(value: object) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]

    return bytes(cloudpickle.dumps(value))


@functools.cache
def helpers() -> dict[str, bytes]:
    """The code of those of the installed cloudpickle's helpers that work without the rest of it."""
    module = vars(importlib.import_module(HELPERS_MODULE))
    functions = {name: module[name] for name in _HELPERS if isinstance(module.get(name), types.FunctionType)}
    return {
        name: marshal.dumps(function.__code__)
        for name, function in functions.items()
        if not (function.__defaults__ or function.__kwdefaults__ or function.__closure__)
        and _globals(function.__code__) <= {*HELPERS_GLOBALS, *vars(builtins)}
    }


def _globals(code: types.CodeType) -> set[str]:
    own = {each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")}
    return own.union(*(_globals(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))
