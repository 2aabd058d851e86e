"""Running Python functions as jobs."""

from __future__ import annotations

import atexit
import concurrent.futures
import itertools
import logging
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from . import _call
from ._errors import Denied, Error, InvalidArgument, OutOfResource, Timeout, TryLater
from ._job import Job, JobArray
from ._options import INDEX, Options, Word, check_names, positive
from ._pickling import dumps, helpers
from ._results import FunctionFuture
from ._retries import Submission, jobs_of, when_all_done
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")

_MAX_DELAY = 30.0
# Each node has its own of these.
_LOCAL_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/run")


def _private_folder(session: Session, parent: Word | None) -> Path:
    """A new folder in `parent`, or else in one that the jobs' machines are likely to share."""
    chosen = parent or os.environ.get("DRMAA_SPOOL_DIR")
    places = [Path(os.fsdecode(chosen)).absolute()] if chosen else [Path.cwd(), Path.home()]
    failures = []
    for place in sorted(places, key=lambda place: any(map(place.is_relative_to, _LOCAL_FOLDERS))):
        folder = place / f".drmaa-run-{os.urandom(8).hex()}"
        try:
            session._make_private_folder(folder)
            return folder
        except InvalidArgument as error:
            failures.append(str(error))
    raise OutOfResource(f"found no folder for the calls ({'; '.join(failures)}); give one as `folder`")


class Executor(concurrent.futures.Executor):
    """Runs each call as a job. The keywords are those of `Session.submit`, except `key` and `after`.

    `folder` is where it keeps its files, which the jobs' machines must be able to reach. `python` is the jobs'
    interpreter, and must be the same version as this one. `max_parallel` limits the running calls of each `map`.
    """

    def __init__(
        self,
        *,
        contact: str | None = None,
        folder: Word | None = None,
        python: Word = sys.executable,
        max_parallel: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        check_names(options)
        if options.get("key") is not None or options.get("after") is not None:
            raise InvalidArgument("an executor takes no key or after, since its jobs don't outlive it")
        self._python, self._max_parallel, self._options = python, max_parallel, options
        # Re-entrant, since a future's callback may submit.
        self._lock, self._numbers, self._owner = threading.RLock(), itertools.count(1), os.getpid()
        self._unfinished: dict[FunctionFuture[Any], Submission] = {}
        # How many calls of `submit` and `map` are in progress.
        self._submitting, self._is_shut_down = 0, False
        self._closed = threading.Event()
        self._session = Session(contact=contact)
        try:
            self._folder = _private_folder(self._session, folder)
        except Error:
            self._session.close()
            raise
        atexit.register(self._at_exit)
        shutil.copyfile(_call.__file__, self._folder / "call.py")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.shutdown(cancel_futures=isinstance(error, KeyboardInterrupt))

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> FunctionFuture[T]:
        """Submits one call as a job."""
        return self._submit(fn, fn, [(args, kwargs)], as_array=False)[0]

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """Submits the calls as one array, with `chunksize` of them in each task, and yields their values in order."""
        deadline = None if timeout is None else time.monotonic() + timeout
        calls, size = list(zip(*iterables)), positive("chunksize", chunksize)
        if size == 1:
            futures = self._submit(fn, fn, [(args, {}) for args in calls], as_array=True, deadline=deadline)
            return self._values(futures, deadline)
        chunks: list[object] = [(calls[start : start + size], {}) for start in range(0, len(calls), size)]
        futures = self._submit(
            lambda *chunk: [fn(*args) for args in chunk], fn, chunks, as_array=True, deadline=deadline
        )
        return itertools.chain.from_iterable(self._values(futures, deadline))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. The files are removed when the last is done. `cancel_futures` ends running jobs too."""
        with self._lock:
            self._is_shut_down = True
            futures = list(self._unfinished)
        if cancel_futures:
            self._cancel(futures)
        self._close_if_done()
        try:
            # A future's callback runs on one of the package's threads, and would wait for itself.
            if wait and not threading.current_thread().name.startswith("libdrmaa-"):
                self._closed.wait()
        except KeyboardInterrupt:
            self._cancel(futures)
            raise

    def _at_exit(self) -> None:
        if os.getpid() == self._owner:
            # After an uncaught exception, nobody will read the results.
            self.shutdown(cancel_futures=hasattr(sys, "last_value"))

    def _values(self, futures: list[FunctionFuture[Any]], deadline: float | None) -> Iterator[Any]:
        futures.reverse()
        try:
            while futures:
                yield futures[-1].result(_time_left(deadline))
                futures.pop()
        finally:
            self._cancel(futures)

    def _cancel(self, futures: Iterable[FunctionFuture[Any]]) -> None:
        """Cancels the futures' jobs and whole arrays, with one request for each."""
        with self._lock:
            submissions = {id(each): each for each in map(self._unfinished.get, futures) if each is not None}
        for submission in submissions.values():
            submission._cancel(jobs_of(submission))

    def _submit(
        self,
        function: Callable[..., Any],
        named: object,
        calls: Sequence[object],
        *,
        as_array: bool,
        deadline: float | None = None,
    ) -> list[FunctionFuture[Any]]:
        """The jobs get the name of `named`."""
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._submitting += 1
        futures: list[FunctionFuture[Any]] = []
        path = self._folder / f"{next(self._numbers)}.calls"
        try:
            _call.write_calls(str(path), helpers(), dumps(function), [dumps(call) for call in calls])
            name, size = getattr(named, "__name__", "function").strip("<>"), len(calls)
            while (start := len(futures)) < len(calls):
                # The limit holds for each array alone.
                if self._max_parallel and concurrent.futures.wait(futures, _time_left(deadline)).not_done:
                    raise Timeout(f"{len(calls) - start} calls have not been submitted")
                count = min(size, len(calls) - start)
                try:
                    futures += self._start(path, name, start, count if as_array else None, deadline)
                except (Denied, InvalidArgument) as error:
                    size = _size_that_fits(count, error)
        except BaseException:
            self._cancel(futures)
            raise
        finally:
            when_all_done(futures, lambda: path.unlink(missing_ok=True))
            with self._lock:
                self._submitting -= 1
            self._close_if_done()
        return futures

    def _start(
        self, path: Path, name: str, start: int, count: int | None, deadline: float | None
    ) -> list[FunctionFuture[Any]]:
        """Submits the calls from `start` on, as an array if there is a `count`. It waits for room in the queue."""
        command = (self._python, self._folder / "call.py", path, start, 0 if count is None else INDEX)
        options: Options = {"name": name, "stdout": f"{path}.{start}.{INDEX}.log", **self._options}
        delay = 1.0
        while True:
            try:
                submission: Job | JobArray = self._session._submit(
                    command, None if count is None else range(count), count and self._max_parallel, options
                )
                break
            except TryLater as error:
                if delay == 1:
                    logging.getLogger("libdrmaa").warning("waiting for room in the queue: %s", error)
                if (left := _time_left(deadline)) == 0:
                    raise Timeout(f"the queue had no room: {error}") from None
                time.sleep(min(delay, left or delay))
                delay = min(2 * delay, _MAX_DELAY)
        futures: list[FunctionFuture[Any]] = [
            FunctionFuture(job, Path(_call.result_path(str(path), start + index)), Path(f"{path}.{start}.{index}.log"))
            for index, job in enumerate(jobs_of(submission))
        ]
        with self._lock:
            self._unfinished.update(dict.fromkeys(futures, submission))
        for future in futures:
            future._follow(self._on_done)
        return futures

    def _on_done(self, future: Any) -> None:
        with self._lock:
            del self._unfinished[future]
        self._close_if_done()

    def _close_if_done(self) -> None:
        with self._lock:
            if self._is_shut_down and not (self._unfinished or self._submitting or self._closed.is_set()):
                try:
                    self._session.close()
                finally:
                    shutil.rmtree(self._folder, ignore_errors=True)
                    atexit.unregister(self._at_exit)
                    self._closed.set()


def _time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def _size_that_fits(count: int, error: Error) -> int:
    """A smaller size for an array that is over one of the site's limits. Any other error is raised."""
    bound = re.search(r"MaxArraySize=([1-9]\d*)", str(error))
    if count == 1 or not (bound or "can never fit" in str(error)):
        raise error
    return min(int(bound[1]), count - 1) if bound else count // 2
