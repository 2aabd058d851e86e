"""Completes the jobs' futures. Callers block on the futures, not in C, so Ctrl-C interrupts them at once.

The library's event thread puts each ended job's id in a queue. A session with unfinished jobs has two threads. The
event loop takes ids from that queue and completes the futures. The wait loop blocks in the library, because the
library polls the scheduler sooner while a caller waits.

Callers take a failed future for an ended job. So a future fails only on a permanent error, one that proves that the
job can't be tracked any more. After any other error the job is checked again.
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

# Seconds between retries after an error. The delay doubles each time.
_MIN_DELAY, _MAX_DELAY = 0.1, 5.0
# Seconds past its timeout that a wait allows a library call to finish.
_GRACE = 1.0
# Seconds for which an idle thread stays, so that a stream of short jobs doesn't start threads for each one.
_LINGER = 0.01


class TrackedJob(concurrent.futures.Future[JobInfo]):
    """The part of a Job that its tracker uses."""

    _is_reaped = False
    # Why the last status check failed, if it did.
    _last_error: str | None = None

    def __init__(self, tracker: Tracker[Any], job_id: str) -> None:
        super().__init__()
        self._tracker, self._stored, self._created = tracker, _c.StoredJob(tracker.name, job_id), tracker.tick()
        self.id = job_id

    @property
    def _handle(self) -> _c.StoredJob:
        if self._is_reaped:
            raise self._reaped_error()
        return self._stored

    def _reaped_error(self) -> InvalidArgument:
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
        # A logical clock: each call returns a higher number.
        self.tick = itertools.count(1).__next__
        # The ticks of the latest event for a job that was not watched, and of the latest check in the event loop.
        self._last_missed_event = self._last_check = 0
        self._is_closed = False
        self._last_logged = ""
        self.reset_threads()
        _register(self)

    def reset_threads(self) -> None:
        """Also called in a forked child, which has lost the threads, their locks and any undelivered events."""
        # Re-entrant, for a signal handler that closes the session or cancels jobs.
        self._lock = threading.RLock()
        self._threads: dict[str, threading.Thread] = {}
        self._to_check: queue.SimpleQueue[str] = queue.SimpleQueue()
        for job_id in list(self._unfinished):
            self.schedule_check(job_id)

    def follow(self, job_ids: Iterable[str], submitted: int = 0) -> list[J]:
        """Returns the Job for each id, creating those that don't exist yet.

        For new jobs, `submitted` is a `tick()` from before the submission. A Job created before it belongs to an
        earlier job that another process reaped. One created after it is the new job, listed by another thread.
        """
        jobs, replaced = [], []
        with self._lock:
            if self._is_closed:
                raise InvalidSession("the session has been closed")
            for job_id in job_ids:
                job = previous = self._jobs.get(job_id)
                if job is not None and job._created < submitted:
                    job._is_reaped = True
                    replaced += [job] if self.claim(job) else []
                if job is None or job._is_reaped:
                    job = self._job_class(self, job_id)
                    self.watch(job, submitted if previous is None else 0)
                    self._jobs[job_id] = job
                jobs.append(job)
        # This runs their callbacks, so it is outside the lock.
        for job in replaced:
            job.set_exception(job._reaped_error())
        # The jobs exist, so the caller must get them even if no thread can start. A wait tries again.
        with contextlib.suppress(NoThread):
            self.ensure_threads()
        return jobs

    def drop(self, job: J) -> None:
        """Forgets a reaped job, so that its id can be used again."""
        with self._lock:
            job._is_reaped = True
            if self._jobs.get(job.id) is job:
                del self._jobs[job.id]
            is_claimed = self.claim(job)
        if is_claimed:
            job.set_exception(job._reaped_error())

    def watch(self, job: J, submitted: int = 0) -> None:
        """Adds a job to those whose futures the tracker completes."""
        with self._lock:
            if not job._is_reaped:
                self._unfinished[job.id] = job
                # Its end event may have arrived already. For a new job, that would be since its submission.
                if self._last_missed_event >= submitted:
                    self.schedule_check(job.id)
                return
        job.set_exception(job._reaped_error())

    def claim(self, job: J) -> bool:
        """Stops watching a job. Only the one caller that gets True may complete its future."""
        with self._lock:
            return self._unfinished.get(job.id) is job and self._unfinished.pop(job.id, None) is job

    def schedule_check(self, job_id: str) -> None:
        """Queues a status check of the job. It takes no lock."""
        if job_id in self._unfinished:
            self._to_check.put(job_id)

    def on_job_end(self, job_id: str) -> None:
        # In this order, a concurrent `watch` either sees the new tick or has added the job in time for the check.
        if job_id not in self._unfinished:
            self._last_missed_event = self.tick()
        self.schedule_check(job_id)

    def ensure_threads(self) -> None:
        """Starts the threads that are missing, if there is work for them."""
        with self._lock:
            for name, work in (("libdrmaa-events", self._event_loop), ("libdrmaa-wait", self._wait_loop)):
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
            self._check(job.id)
            self._fail(job, InvalidSession(f"the session was closed before job {job.id} ended"))

    def wait_started(self, job: J, timeout: float | None) -> bool:
        """Whether the job has started within the timeout."""
        stop = threading.Event()
        if timeout is None:
            return self._poll_started(job, math.inf, stop)
        # A locked or stalled store can block a call past its timeout, so the call runs on another thread.
        answer: concurrent.futures.Future[bool] = concurrent.futures.Future()
        deadline = time.monotonic() + timeout

        def ask() -> None:
            try:
                answer.set_result(self._poll_started(job, deadline, stop))
            except BaseException as error:
                answer.set_exception(error)

        try:
            _start(threading.Thread(target=ask, name="libdrmaa-started", daemon=True))
            return answer.result(min(max(timeout, 0) + _GRACE, threading.TIMEOUT_MAX))
        except concurrent.futures.TimeoutError:
            return False
        finally:
            stop.set()

    def _poll_started(self, job: J, deadline: float, stop: threading.Event) -> bool:
        delay = _MIN_DELAY
        while not job._has_result():
            try:
                # Python handles Ctrl-C only between calls, and the shortest wait in C is a second.
                if self._wait("started", job, int(deadline - time.monotonic() >= 1)):
                    return True
                job._last_error, delay = None, _MIN_DELAY / 2
            except Error as error:
                if self._is_permanent(job, error):
                    raise
                delay = _back_off(delay)
            left = deadline - time.monotonic()
            if left <= 0 or stop.wait(min(left, delay)):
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
            pass  # The job is lost, so its state will never change again.
        return True

    def _is_permanent(self, job: J, error: Error) -> bool:
        """Whether the error proves that the job can't be followed any more. If not, records and logs it."""
        if isinstance(error, InvalidSession) or (isinstance(error, InternalError) and "is damaged" in str(error)):
            return True
        # This error does not always mean that the job was reaped. j_get_id tells, since it asks only the store.
        if isinstance(error, InvalidArgument):
            try:
                _c.take_string(_c.pointer("j_get_id", job._handle))
            except Error as second:
                if isinstance(second, (InvalidArgument, InvalidSession)):
                    return True
        job._last_error = str(error)
        if self._last_logged != type(error).__name__:
            self._last_logged = type(error).__name__
            logging.getLogger("libdrmaa").warning("can't follow job %s for now, and will try again: %s", job.id, error)
        return False

    def _check(self, job_id: str, waits: bool = False) -> bool:
        """Completes the job's future if it has ended or can't be followed any more. False means retry later."""
        job = self._unfinished.get(job_id)
        if job is None:
            return True
        try:
            if (not waits or self._wait("terminated", job, 1)) and job.state().is_final:
                info = job_info(job._handle)
                if self.claim(job):
                    job.set_result(info)
            job._last_error = None
        except Error as error:
            if not self._is_permanent(job, error):
                return False
            self._fail(job, error)
        return True

    def _fail(self, job: J, error: Error) -> None:
        if self.claim(job):
            job.set_exception(error)

    def _oldest_or_exit(self) -> J | None:
        """The oldest unfinished job. With none, it unregisters the calling thread, which must then exit."""
        with self._lock:
            job = next(iter(self._unfinished.values()), None)
            if job is None:
                self._threads.pop(threading.current_thread().name, None)
            return job

    def _event_loop(self) -> None:
        # Jobs whose check failed are retried later, so that they don't delay the others.
        to_retry: set[str] = set()
        due, delay = math.inf, _MIN_DELAY
        while True:
            if time.monotonic() >= due:
                while to_retry:
                    self.schedule_check(to_retry.pop())
                due, delay = math.inf, _back_off(delay)
            try:
                timeout = min(max(due - time.monotonic(), 0), 1) if self._unfinished else _LINGER
                job_id = self._to_check.get(timeout=timeout)
            except queue.Empty:
                if not self._oldest_or_exit():
                    return
                delay = delay if to_retry else _MIN_DELAY
                continue
            self._last_check = self.tick()
            if not self._check(job_id):
                to_retry.add(job_id)
                due = min(due, time.monotonic() + delay)

    def _wait_loop(self) -> None:
        delay, last_seen = _MIN_DELAY, 0
        while job := self._oldest_or_exit():
            # This also covers an event that the library dropped.
            if self._check(job.id, waits=True):
                # While the event loop is completing jobs, checking each one here too would double the work.
                if self._last_check != last_seen or not self._unfinished:
                    last_seen = self._last_check
                    time.sleep(_LINGER)
                delay = _MIN_DELAY
                continue
            with self._lock, contextlib.suppress(KeyError):
                self._unfinished.move_to_end(job.id)
            time.sleep(delay)
            delay = _back_off(delay)


def _back_off(delay: float) -> float:
    return min(2 * delay, _MAX_DELAY)


def _start(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError as error:
        raise NoThread(f"can't wait for the jobs, which carry on: {error}") from None


# Keyed by id(). The event thread takes no lock, so it reads a copy.
_trackers: dict[int, Tracker[Any]] = {}
_FINAL_STATES = {state.value for state in State if state.is_final}


def _on_event(slot: Any) -> None:
    event = _abi.Notification.from_address(slot[0])
    if event.jobState in _FINAL_STATES:
        name = _c.decode(event.sessionName)
        for tracker in _trackers.copy().values():
            if tracker.name == name:
                tracker.on_job_end(event.jobId.decode())
    _c.function("notification_free")(slot)


_CALLBACK = _abi.Callback(_on_event)
_is_listening = False


def _register(tracker: Tracker[Any]) -> None:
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
        tracker.reset_threads()


os.register_at_fork(after_in_child=_after_fork)
