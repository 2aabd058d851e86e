"""The program of an Executor's jobs, and the format of the files that it reads and writes.

The executor copies this file to where the jobs can read it, so it imports nothing from the package.

A file of calls begins with a table of offsets, which divide the rest into pickles: the module search path, the
function, and the arguments of each call. A result is a pickle of a traceback, or None after a success, and of the
pickled value or exception.
"""

import contextlib
import os
import pickle
import struct
import sys

_OFFSET = struct.Struct("<Q")
_FIRST_CALL = 2
RAISED = 1
"""The exit status after an exception."""


def write_calls(path: str, function: bytes, arguments: "list[bytes]") -> None:
    parts = [pickle.dumps([os.path.abspath(folder) for folder in sys.path]), function, *arguments]
    offsets = [_OFFSET.size * (len(parts) + 1)]
    for part in parts:
        offsets.append(offsets[-1] + len(part))
    with open(path, "wb") as file:
        file.writelines([*map(_OFFSET.pack, offsets), *parts])


def result_path(calls: str, position: int) -> str:
    return f"{calls}.{position}.result"


def _read_part(path: str, position: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(_OFFSET.size * position)
        (start,), (end,) = _OFFSET.iter_unpack(file.read(2 * _OFFSET.size))
        file.seek(start)
        return file.read(end - start)


def _dumps(value: object) -> bytes:
    # For these, cloudpickle would only cost the time of its import.
    if value is None or type(value) in (bool, int, float, str, bytes):
        return pickle.dumps(value)
    import cloudpickle  # type: ignore[import-untyped]

    return bytes(cloudpickle.dumps(value))


def _call(calls: str, position: int) -> "tuple[str | None, bytes]":
    try:
        sys.path[:] = pickle.loads(_read_part(calls, 0))
        function = pickle.loads(_read_part(calls, 1))
        args, keywords = pickle.loads(_read_part(calls, _FIRST_CALL + position))
        return None, _dumps(function(*args, **keywords))
    except BaseException as error:
        import traceback

        text, pickled = traceback.format_exc(), b""
        with contextlib.suppress(Exception):
            pickled = _dumps(error)
        return text, pickled


def main() -> None:
    calls, position, process = sys.argv[1], int(sys.argv[2]) + int(sys.argv[3]), os.getpid()
    del sys.argv[1:]
    path = result_path(calls, position)
    # An earlier try may have left one.
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)
    result = _call(calls, position)
    if os.getpid() == process:
        with open(f"{path}.new", "wb") as file:
            pickle.dump(result, file)
        os.replace(f"{path}.new", path)
    sys.exit(0 if result[0] is None else RAISED)


if __name__ == "__main__":
    main()
