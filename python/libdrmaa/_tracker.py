"""Completing the jobs' futures. Callers block on those, not in C, so Ctrl-C reaches them at once.

The library's event thread puts each ended job's id in a queue. While a session has unfinished jobs it has two
threads: one takes ids from that queue and completes the futures, and one waits in the library, which polls the
scheduler sooner for a caller that waits.

A future that fails looks ended. So only an error that proves that the job can't be followed any more fails it, and
after any other the job is looked at again.
"""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import itertools
import logging
import math
import os
import queue
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from . import _abi, _c
from ._errors import Error, InternalError, InvalidArgument, InvalidSession, InvalidState, NoThread, Timeout
from ._records import JobInfo, State, job_info

# The seconds between attempts after an error. They double from the first to the last.
_FIRST_PAUSE, _LAST_PAUSE = 0.1, 5.0
# How far past its timeout a wait lets the library finish an answer.
_GRACE = 1.0


class TrackedJob(concurrent.futures.Future[JobInfo]):
    """The part of a Job that its tracker uses."""

    _is_reaped = False
    # Why the last look at it failed, if it did.
    _trouble: str | None = None

    def __init__(self, tracker: Tracker[Any], job_id: str) -> None:
        super().__init__()
        self._tracker, self._stored, self._made = tracker, _c.StoredJob(tracker.name, job_id), tracker.now()
        self.id = job_id

    @property
    def _handle(self) -> _c.StoredJob:
        if self._is_reaped:
            raise self._reaped()
        return self._stored

    def _reaped(self) -> InvalidArgument:
        return InvalidArgument(f"job {self.id} has been reaped")

    def _has_result(self) -> bool:
        return self.done() and not self.cancelled() and self.exception() is None

    def state(self) -> State:
        if self._has_result():
            return self.result().state
        state = _c.function("j_get_state")(self._handle, None)
        if state == _abi.UNSET_JSTATE:
            raise _c.last_error()
        return State(state)


J = TypeVar("J", bound=TrackedJob)


class Tracker(Generic[J]):
    """Follows the jobs of one open session."""

    def __init__(self, session: _c.Owned, name: str, job_class: type[J]) -> None:
        self._session, self.name, self._job_class = session, name, job_class
        self._jobs: weakref.WeakValueDictionary[str, J] = weakref.WeakValueDictionary()
        self._unfinished: OrderedDict[str, J] = OrderedDict()
        # The latest array with each id.
        self.arrays: weakref.WeakValueDictionary[str, object] = weakref.WeakValueDictionary()
        # Gives a higher number at each call.
        self.now = itertools.count(1).__next__
        self._is_closed = False
        self._logged = ""
        self.start_afresh()
        _enrol(self)

    def start_afresh(self) -> None:
        """Also for after a fork, when the threads, whatever they held and the events on their way are gone."""
        # Re-entrant, for a signal handler that closes the session or cancels jobs.
        self._lock = threading.RLock()
        self._threads: dict[str, threading.Thread] = {}
        self._may_have_ended: queue.SimpleQueue[str] = queue.SimpleQueue()
        for job_id in list(self._unfinished):
            self.hint(job_id)

    def follow(self, job_ids: Iterable[str], submitted: int = 0) -> list[J]:
        """The one Job for each id.

        For new jobs, `submitted` is `now()` from before the submission. An older Job with such an id is of a job
        that another process has reaped. A younger one is of the new job, which another thread has listed already.
        """
        jobs, replaced = [], []
        with self._lock:
            if self._is_closed:
                raise InvalidSession("the session has been closed")
            for job_id in job_ids:
                job = self._jobs.get(job_id)
                if job is not None and job._made < submitted:
                    job._is_reaped = True
                    replaced += [job] if self.claim(job) else []
                if job is None or job._is_reaped:
                    job = self._job_class(self, job_id)
                    self.take_on(job)
                    self._jobs[job_id] = job
                jobs.append(job)
        # This runs their callbacks, so it is outside the lock.
        for job in replaced:
            job.set_exception(job._reaped())
        # The jobs exist, so the caller must get them even if no thread can start. A wait tries again.
        with contextlib.suppress(NoThread):
            self.staff()
        return jobs

    def drop(self, job: J) -> None:
        """For a job that has been reaped, and whose id is therefore free."""
        with self._lock:
            job._is_reaped = True
            if self._jobs.get(job.id) is job:
                del self._jobs[job.id]
            is_ours = self.claim(job)
        if is_ours:
            job.set_exception(job._reaped())

    def take_on(self, job: J) -> None:
        """Takes the duty to complete a job's future."""
        with self._lock:
            if not job._is_reaped:
                self._unfinished[job.id] = job
                # Its event may have come and gone.
                self.hint(job.id)
                return
        job.set_exception(job._reaped())

    def claim(self, job: J) -> bool:
        """Takes that duty away, unless somebody else has."""
        with self._lock:
            return self._unfinished.get(job.id) is job and self._unfinished.pop(job.id, None) is job

    def hint(self, job_id: str) -> None:
        """Has the job looked at. It takes no lock."""
        if job_id in self._unfinished:
            self._may_have_ended.put(job_id)

    def staff(self) -> None:
        """Starts the threads that are missing, if there is work for them."""
        with self._lock:
            for name, work in (("libdrmaa-settle", self._settle), ("libdrmaa-wait", self._keep_waiting)):
                if self._unfinished and not (name in self._threads and self._threads[name].is_alive()):
                    thread = self._threads[name] = threading.Thread(target=work, name=name, daemon=True)
                    _start(thread)

    def close(self) -> None:
        """Completes every future: with its result if there is one by now, else with InvalidSession."""
        with self._lock:
            self._is_closed = True
            left = list(self._unfinished.values())
        _trackers.pop(id(self), None)
        for job in left:
            self._complete(job.id)
            self._fail(job, InvalidSession(f"the session was closed before job {job.id} ended"))

    def wait_started(self, job: J, timeout: float | None) -> bool:
        """Whether the job has started within the timeout."""
        is_given_up = threading.Event()
        if timeout is None:
            return self._keep_asking(job, math.inf, is_given_up)
        # A locked or stalled store holds up a call for longer than its timeout, so another thread makes it.
        answer: concurrent.futures.Future[bool] = concurrent.futures.Future()
        deadline = time.monotonic() + timeout

        def ask() -> None:
            try:
                answer.set_result(self._keep_asking(job, deadline, is_given_up))
            except BaseException as error:
                answer.set_exception(error)

        try:
            _start(threading.Thread(target=ask, name="libdrmaa-started", daemon=True))
            return answer.result(min(max(timeout, 0) + _GRACE, threading.TIMEOUT_MAX))
        except concurrent.futures.TimeoutError:
            return False
        finally:
            is_given_up.set()

    def _keep_asking(self, job: J, deadline: float, is_given_up: threading.Event) -> bool:
        pause = _FIRST_PAUSE
        while not job._has_result():
            try:
                # Python handles Ctrl-C only between calls, and the shortest wait in C is a second.
                if self._wait("started", job, int(deadline - time.monotonic() >= 1)):
                    return True
                job._trouble, pause = None, _FIRST_PAUSE / 2
            except Error as error:
                if self._is_final(job, error):
                    raise
                pause = _longer(pause)
            left = deadline - time.monotonic()
            if left <= 0 or is_given_up.wait(min(left, pause)):
                return False
        return True

    def _wait(self, stage: str, job: J, timeout: int) -> bool:
        """Whether the job has reached the stage."""
        jobs = _c.Owned("list", "list_create", _abi.JOBLIST, None)
        _c.call("list_add", jobs, job._handle)
        try:
            _c.pointer(f"jsession_wait_any_{stage}", self._session, jobs, timeout)
        except Timeout:
            return False
        except InvalidState:
            pass  # The job is lost, and so has got as far as it will.
        return True

    def _is_final(self, job: J, error: Error) -> bool:
        """Whether the error proves that the job can't be followed any more. If not, it is noted and logged."""
        if isinstance(error, InvalidSession) or (isinstance(error, InternalError) and "is damaged" in str(error)):
            return True
        # It has other causes than a job that was reaped. This call asks only the store.
        if isinstance(error, InvalidArgument):
            try:
                _c.take_string(_c.pointer("j_get_id", job._handle))
            except Error as second:
                if isinstance(second, (InvalidArgument, InvalidSession)):
                    return True
        job._trouble = str(error)
        if self._logged != type(error).__name__:
            self._logged = type(error).__name__
            logging.getLogger("libdrmaa").warning("can't follow job %s for now, and will try again: %s", job.id, error)
        return False

    def _complete(self, job_id: str, waits: bool = False) -> bool:
        """Completes the job's future if it has ended or can't be followed any more. False asks for another try."""
        job = self._unfinished.get(job_id)
        if job is None:
            return True
        try:
            if (not waits or self._wait("terminated", job, 1)) and job.state().is_final:
                info = job_info(job._handle)
                if self.claim(job):
                    job.set_result(info)
            job._trouble = None
        except Error as error:
            if not self._is_final(job, error):
                return False
            self._fail(job, error)
        return True

    def _fail(self, job: J, error: Error) -> None:
        if self.claim(job):
            job.set_exception(error)

    def _oldest_or_retire(self) -> J | None:
        """For the two threads. One that gets None must end."""
        with self._lock:
            job = next(iter(self._unfinished.values()), None)
            if job is None:
                self._threads.pop(threading.current_thread().name, None)
            return job

    def _settle(self) -> None:
        # Jobs that met an error wait here, so that they hold up no others.
        postponed: set[str] = set()
        due, pause = math.inf, _FIRST_PAUSE
        while self._oldest_or_retire():
            if time.monotonic() >= due:
                while postponed:
                    self.hint(postponed.pop())
                due, pause = math.inf, _longer(pause)
            try:
                job_id = self._may_have_ended.get(timeout=min(max(due - time.monotonic(), 0), 1))
            except queue.Empty:
                pause = pause if postponed else _FIRST_PAUSE
                continue
            if not self._complete(job_id):
                postponed.add(job_id)
                due = min(due, time.monotonic() + pause)

    def _keep_waiting(self) -> None:
        pause = _FIRST_PAUSE
        while job := self._oldest_or_retire():
            # This also covers an event that the library dropped.
            if self._complete(job.id, waits=True):
                pause = _FIRST_PAUSE
                continue
            with self._lock, contextlib.suppress(KeyError):
                self._unfinished.move_to_end(job.id)
            time.sleep(pause)
            pause = _longer(pause)


def _longer(pause: float) -> float:
    return min(2 * pause, _LAST_PAUSE)


def _start(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError as error:
        raise NoThread(f"can't wait for the jobs, which carry on: {error}") from None


# By id. The event thread takes no lock, so it reads a copy.
_trackers: dict[int, Tracker[Any]] = {}


def _on_event(slot: Any) -> None:
    event = _abi.Notification.from_address(slot[0])
    if event.jobState != _abi.UNSET_JSTATE and State(event.jobState).is_final:
        name = _c.decode(event.sessionName)
        for tracker in _trackers.copy().values():
            if tracker.name == name:
                tracker.hint(event.jobId.decode())
    _c.function("notification_free")(slot)


_CALLBACK = _abi.Callback(_on_event)
_is_listening = False


def _enrol(tracker: Tracker[Any]) -> None:
    global _is_listening
    if not _is_listening:
        # It fails if the library's thread can't start, and then the next session tries again.
        _c.call("register_event_notification", _CALLBACK)
        _is_listening = True
        # The library's thread must not call into an interpreter that is shutting down.
        atexit.register(_c.call, "register_event_notification", None)
    _trackers[id(tracker)] = tracker


def _after_fork() -> None:
    for tracker in _trackers.values():
        tracker.start_afresh()


os.register_at_fork(after_in_child=_after_fork)
