"""The program of an Executor's jobs, and the format of the files that it reads and writes.

The executor copies this file to where the jobs can read it, so it imports nothing from the package. It imports as
little else as it can, since a small function takes less time than importing `pickle` or `cloudpickle`.

A file of calls begins with a table of offsets, which divide the rest into pickles: the module search path and the
helpers, the function, and the arguments of each call. A result is a pickle of a traceback, or None after a success,
and of the pickled value or exception.
"""

import _pickle
import io
import marshal
import os
import sys
import types

_OFFSET_SIZE = 8
_FIRST_CALL = 2
RAISED = 1
"""The exit status after an exception."""
HELPERS_MODULE = "cloudpickle.cloudpickle"
HELPERS_GLOBALS = {"__builtins__": __builtins__, "sys": sys, "types": types}
"""All that a helper may use. Helpers are the code of the small functions in cloudpickle that its pickles call."""


def write_calls(path: str, helpers: "dict[str, bytes]", function: bytes, arguments: "list[bytes]") -> None:
    parts = [_pickle.dumps(([os.path.abspath(folder) for folder in sys.path], helpers)), function, *arguments]
    offsets = [_OFFSET_SIZE * (len(parts) + 1)]
    for part in parts:
        offsets.append(offsets[-1] + len(part))
    with open(path, "wb") as file:
        file.writelines([*(offset.to_bytes(_OFFSET_SIZE, "little") for offset in offsets), *parts])


def result_path(calls: str, position: int) -> str:
    return f"{calls}.{position}.result"


def _read_part(path: str, position: int) -> io.BytesIO:
    with open(path, "rb") as file:
        file.seek(_OFFSET_SIZE * position)
        start, end = (int.from_bytes(file.read(_OFFSET_SIZE), "little") for _ in range(2))
        file.seek(start)
        return io.BytesIO(file.read(end - start))


class _Unpickler(_pickle.Unpickler):
    """Imports cloudpickle only for what the helpers can't rebuild."""

    def __init__(self, file: io.BytesIO, helpers: "dict[str, bytes]") -> None:
        super().__init__(file)
        self._helpers = helpers

    def find_class(self, module: str, name: str) -> object:
        if module == HELPERS_MODULE and name in self._helpers:
            return types.FunctionType(marshal.loads(self._helpers[name]), HELPERS_GLOBALS)
        return types.CellType if (module, name) == (HELPERS_MODULE, "_make_cell") else super().find_class(module, name)


class _PlainPickler(_pickle.Pickler):
    """Takes only numbers, text, bytes and the built-in containers."""

    def reducer_override(self, value: object) -> str:
        raise NotImplementedError


def _dumps(value: object) -> bytes:
    try:
        _PlainPickler(file := io.BytesIO()).dump(value)
        return file.getvalue()
    except NotImplementedError:
        pass
    import cloudpickle  # type: ignore[import-untyped]

    return bytes(cloudpickle.dumps(value))


def _call(calls: str, position: int) -> "tuple[str | None, bytes]":
    try:
        folders, helpers = _pickle.load(_read_part(calls, 0))
        # Another interpreter has its standard library elsewhere.
        sys.path[:] = folders + [own for own in sys.path if own not in folders and own != os.path.dirname(__file__)]
        function = _Unpickler(_read_part(calls, 1), helpers).load()
        args, keywords = _Unpickler(_read_part(calls, _FIRST_CALL + position), helpers).load()
        return None, _dumps(function(*args, **keywords))
    except BaseException as error:
        import traceback

        text = traceback.format_exc()
        try:
            return text, _dumps(error)
        except Exception:
            return text, b""


def main() -> None:
    calls, position, process = sys.argv[1], int(sys.argv[2]) + int(sys.argv[3]), os.getpid()
    del sys.argv[1:]
    # What it has printed must be in the log when it is killed.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    path = result_path(calls, position)
    # An earlier try may have left one.
    if os.path.exists(path):
        os.remove(path)
    result = _call(calls, position)
    if os.getpid() == process:
        with open(f"{path}.new", "wb") as file:
            _pickle.dump(result, file)
        os.replace(f"{path}.new", path)
    sys.exit(0 if result[0] is None else RAISED)


if __name__ == "__main__":
    main()
