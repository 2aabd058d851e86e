"""Jobs, which are futures, and arrays of them."""

from __future__ import annotations

import abc
import concurrent.futures
import contextlib
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast, overload

from . import _c
from ._errors import InvalidState, NoThread, Timeout
from ._options import Duration, seconds
from ._records import JobInfo, State, job_info
from ._tracker import TrackedJob, Tracker


def _timeout_seconds(timeout: Duration | None) -> float | None:
    return None if timeout is None or seconds(timeout) >= threading.TIMEOUT_MAX else seconds(timeout)


class _Controls:
    """Control actions. On an array they skip tasks in the wrong state, and raise InvalidState if that is all."""

    _kind: str
    _tracker: Tracker[Any]

    @property
    @abc.abstractmethod
    def _handle(self) -> _c.Owned | _c.StoredJob:
        """Raises after a reap, because the library finds jobs by id and the id may have been reused."""

    def _act(self, action: str) -> None:
        _c.call(f"{self._kind}_{action}", self._handle)

    def hold(self) -> None:
        self._act("hold")

    def release(self) -> None:
        self._act("release")

    def suspend(self) -> None:
        self._act("suspend")

    def resume(self) -> None:
        self._act("resume")

    def terminate(self) -> None:
        """Ends it. Its result then has the cause `cancelled`."""
        self._act("terminate")

    def _cancel(self, jobs: Iterable[Job]) -> None:
        """Terminates it, and cancels the futures of those of its jobs that have no result yet."""
        # Claim them first, so that the tracker doesn't set their results when they end.
        claimed = [job for job in jobs if self._tracker.claim(job)]
        try:
            self.terminate()
        except BaseException as error:
            for job in claimed:
                self._tracker.watch(job)
            with contextlib.suppress(NoThread):
                self._tracker.ensure_threads()
            if isinstance(error, InvalidState):
                return
            raise
        for job in claimed:
            concurrent.futures.Future.cancel(job)
            job.set_running_or_notify_cancel()


class Job(TrackedJob, _Controls):
    """A submitted job. Its result is a JobInfo, whether it succeeded or not. It can be awaited."""

    _kind = "j"

    def __repr__(self) -> str:
        return f"<libdrmaa.Job {self.id}>"

    def __await__(self) -> Generator[Any, None, JobInfo]:
        import asyncio  # It is slow to import, and loaded already if anything awaits.

        self._tracker.ensure_threads()
        return asyncio.wrap_future(self).__await__()

    @property
    def index(self) -> int | None:
        """A task's index in its array."""
        task = self.id.partition("@")[0].partition(".")[0].partition("_")[2]
        return int(task) if task else None

    def _timed_out(self, stage: str) -> Timeout:
        if error := self._last_error:
            return Timeout(f"job {self.id} is not known to have {stage}: {error}")
        return Timeout(f"job {self.id} has not {stage}")

    def info(self) -> JobInfo:
        """The job as it is now."""
        return self.result() if self._has_result() else job_info(self._handle)

    def stdout(self) -> str:
        """What it has written to its output so far, which is nothing before it starts."""
        return self._read(of_errors=False)

    def stderr(self) -> str:
        """The same for its errors. Unless they have a file of their own, this is all its output."""
        return self._read(of_errors=True)

    def _read(self, of_errors: bool) -> str:
        # Until it starts, a file of that name is another job's.
        if self.info().started is None:
            return ""
        path = Path(_c.take_string(_c.pointer("j_get_output_path", self._handle, of_errors)))
        try:
            return path.read_bytes().decode(errors="replace")
        except FileNotFoundError:
            if self.info().state.is_final and self.info().cause != "launch_failure":
                raise
            return ""

    def running(self) -> bool:
        return not self.done() and self.state() is State.RUNNING

    def result(self, timeout: Duration | None = None) -> JobInfo:
        """Waits for the job's end."""
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: Duration | None = None) -> BaseException | None:
        """Waits like `result`, and returns what that would raise. A job that failed has a result, so this is None."""
        if not self.done():
            self._tracker.ensure_threads()
        try:
            return super().exception(_timeout_seconds(timeout))
        except concurrent.futures.TimeoutError:
            raise self._timed_out("ended") from None

    def wait_started(self, timeout: Duration | None = None) -> None:
        """Waits until the job has started, or has ended without starting."""
        if not self._has_result() and not self._tracker.wait_started(self, _timeout_seconds(timeout)):
            raise self._timed_out("started")

    def cancel(self) -> bool:
        """Terminates the job and cancels its future, so there is no result. False if it has ended already."""
        if not self.done():
            self._cancel([self])
        return self.cancelled()

    def reap(self) -> None:
        """Removes an ended job from its session. This object keeps the result."""
        if not self.done() and self.state().is_final:
            self.result()
        self._act("reap")
        self._tracker.drop(self)


class JobArray(_Controls, Sequence[Job]):
    """An array's tasks, in the order of their indices. Awaiting it gives their results."""

    _kind = "jarray"

    def __init__(self, tracker: Tracker[Job], handle: _c.Owned, tasks: Sequence[Job]) -> None:
        self._tracker, self._owned, self._tasks = tracker, handle, tuple(tasks)
        self.id = _c.take_string(_c.pointer("jarray_get_id", handle))
        tracker.arrays[self.id] = self

    @property
    def _handle(self) -> _c.Owned:
        if self._tracker.arrays.get(self.id) is not self:
            raise InvalidState(f"every task of array {self.id} has been reaped")
        return self._owned

    def __repr__(self) -> str:
        return f"<libdrmaa.JobArray {self.id} of {len(self)} tasks>"

    def __len__(self) -> int:
        return len(self._tasks)

    @overload
    def __getitem__(self, position: int) -> Job: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[Job]: ...
    def __getitem__(self, position: int | slice) -> Job | Sequence[Job]:
        return self._tasks[position]

    def __await__(self) -> Generator[Any, None, list[JobInfo]]:
        import asyncio

        async def gather() -> list[JobInfo]:
            try:
                return list(await asyncio.shield(asyncio.gather(*map(asyncio.wrap_future, self._tasks))))
            except asyncio.CancelledError:
                # One request to the scheduler, instead of one for each task.
                self._cancel(self._tasks)
                raise

        self._tracker.ensure_threads()
        return gather().__await__()

    def results(self, timeout: Duration | None = None) -> list[JobInfo]:
        """Waits for every task."""
        for _ in as_completed(self, timeout):
            pass
        return [task.result() for task in self]


def as_completed(jobs: Iterable[Job], timeout: Duration | None = None) -> Iterator[Job]:
    """Yields each job as it ends. The jobs may be from several sessions, and the timeout is for them all."""
    jobs = list(jobs)
    for job in jobs:
        if not isinstance(job, Job):
            raise TypeError(f"as_completed takes jobs, not {job!r}")
    for tracker in {job._tracker for job in jobs}:
        tracker.ensure_threads()
    try:
        yield from cast("Iterator[Job]", concurrent.futures.as_completed(jobs, _timeout_seconds(timeout)))
    except concurrent.futures.TimeoutError:
        raise Timeout(f"{sum(not job.done() for job in jobs)} of {len(jobs)} jobs have not ended") from None
