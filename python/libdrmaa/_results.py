"""The future of a function that runs as a job."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from . import _call
from ._errors import Error
from ._job import Job
from ._records import JobFailed, JobInfo

T = TypeVar("T")

# The most bytes of a call's output that are kept, and of those the characters that an exception shows.
_KEPT_OUTPUT, _SHOWN_OUTPUT = 64 << 10, 2000


class RemoteTraceback(Exception):
    """The `__cause__` of a call's exception: its traceback in the job, or else the job's last output."""


class RemoteError(Error):
    """A function raised an exception that can't be pickled, or can't be rebuilt here."""


class FunctionFuture(concurrent.futures.Future[T]):
    """A call's future. `job` is its job, and `output` the end of what it printed, once it is done."""

    output = ""

    def __init__(self, job: Job, result: Path, log: Path) -> None:
        super().__init__()
        self.job, self._result_path, self._log_path = job, result, log

    def _follow(self, then: Callable[[FunctionFuture[T]], None]) -> None:
        """Completes this future at its job's end. `then` runs after the future's own callbacks."""
        self.job.add_done_callback(self._settle)
        self.job.add_done_callback(lambda _: then(self))

    def running(self) -> bool:
        return not self.done() and self.job.running()

    def cancel(self) -> bool:
        """Terminates the job, even if it is running. False if it has ended already."""
        return self.job.cancel() and super().cancel()

    def _settle(self, _: object) -> None:
        with contextlib.suppress(OSError), self._log_path.open("rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - _KEPT_OUTPUT))
            self.output = log.read(_KEPT_OUTPUT).decode(errors="replace")
        value, error = None, None
        try:
            if not self.job.cancelled():
                value, error = self._read(self.job.result())
        except Exception as failure:
            error = failure
        for path in (self._result_path, self._log_path):
            with contextlib.suppress(OSError):
                path.unlink()
        if self.job.cancelled():
            super().cancel()
            self.set_running_or_notify_cancel()
        elif error is not None:
            self.set_exception(error)
        else:
            self.set_result(value)  # type: ignore[arg-type]

    def _read(self, info: JobInfo) -> tuple[Any, BaseException | None]:
        """The call's value, or its exception."""
        has_returned = info.cause == "finished" and info.exit_status in (0, _call.RAISED)
        if not (has_returned and self._has_file()):
            hint = f"The job's machine must be able to write in {self._result_path.parent}; see the argument `folder`."
            details = hint if info.cause == "launch_failure" else self.output[-_SHOWN_OUTPUT:]
            return None, _caused(
                JobFailed(info), f"The job's output ended with:\n{details}" if self.output else details
            )
        traceback, pickled = pickle.loads(self._result_path.read_bytes())
        if traceback is None:
            return pickle.loads(pickled), None
        try:
            error = pickle.loads(pickled)
        except Exception:
            error = RemoteError(traceback.rstrip().rpartition("\n")[2])
        return None, _caused(error, f"In job {info.id}:\n{traceback}")

    def _has_file(self) -> bool:
        """Whether there is a result. The job's own exit, or an error in starting Python, leaves none."""
        if not self._result_path.exists():
            # A change of the folder makes a network file system look at it anew.
            os.utime(self._result_path.parent)
        return self._result_path.exists()


def _caused(error: BaseException, text: str) -> BaseException:
    if text:
        error.__cause__ = RemoteTraceback(text)
    return error
