"""Completing the jobs' futures. Callers block on those, not in C, so Ctrl-C reaches them at once.

The library's event thread puts each ended job's id in a queue. While a session has unfinished jobs it has two
threads: one takes ids from that queue and completes the futures, and one waits in the library, which polls the
scheduler sooner for a caller that waits.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import queue
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from . import _abi, _c
from ._errors import Error, InvalidSession, InvalidState, Timeout
from ._job import Job
from ._records import State, job_info


class Tracker:
    """Follows the jobs of one open session."""

    def __init__(self, session: _c.Owned, name: str) -> None:
        self._session, self.name = session, name
        self._jobs: weakref.WeakValueDictionary[str, Job] = weakref.WeakValueDictionary()
        self._unfinished: OrderedDict[str, Job] = OrderedDict()
        self._is_closed = False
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

    def follow(self, job_ids: Iterable[str]) -> list[Job]:
        """The one Job for each id."""
        jobs = []
        with self._lock:
            if self._is_closed:
                raise InvalidSession("the session has been closed")
            for job_id in job_ids:
                job = self._jobs.get(job_id)
                if job is None:
                    job = Job(self, job_id)
                    self.take_on(job)
                    self._jobs[job_id] = job
                jobs.append(job)
        # The jobs exist, so the caller must get them even if no thread can start. A wait tries again.
        with contextlib.suppress(RuntimeError):
            self.staff()
        return jobs

    def take_on(self, job: Job) -> None:
        """Takes the duty to complete a job's future."""
        with self._lock:
            self._unfinished[job.id] = job
        # Its event may have come and gone.
        self.hint(job.id)

    def claim(self, job_id: str) -> Job | None:
        """Takes that duty away, unless somebody else has."""
        with self._lock:
            return self._unfinished.pop(job_id, None)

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
                    thread.start()

    def close(self) -> None:
        """Completes every future: with its result if there is one by now, else with InvalidSession."""
        with self._lock:
            self._is_closed = True
            left = list(self._unfinished)
        _trackers.pop(id(self), None)
        for job_id in left:
            self._complete(job_id)
            self._fail(job_id, InvalidSession(f"the session was closed before job {job_id} ended"))

    def has_started(self, job: Job, may_block: bool) -> bool:
        return self._wait("started", job, int(may_block))

    def _wait(self, stage: str, job: Job, timeout: int) -> bool:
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

    def _complete(self, job_id: str) -> None:
        """Completes the job's future if the job has ended, or if it can't be followed any more."""
        job = self._unfinished.get(job_id)
        try:
            if job and job.state().is_final:
                info = job_info(job._handle)
                if self.claim(job_id):
                    job.set_result(info)
        except Error as error:
            self._fail(job_id, error)

    def _fail(self, job_id: str, error: Error) -> None:
        if job := self.claim(job_id):
            job.set_exception(error)

    def _oldest_or_retire(self) -> Job | None:
        """For the two threads. One that gets None must end."""
        with self._lock:
            job = next(iter(self._unfinished.values()), None)
            if job is None:
                self._threads.pop(threading.current_thread().name, None)
            return job

    def _settle(self) -> None:
        while self._oldest_or_retire():
            with contextlib.suppress(queue.Empty):
                self._complete(self._may_have_ended.get(timeout=1))

    def _keep_waiting(self) -> None:
        while job := self._oldest_or_retire():
            try:
                # This also covers an event that the library dropped.
                if self._wait("terminated", job, 1):
                    self._complete(job.id)
            except Error as error:
                self._fail(job.id, error)


# By id. The event thread takes no lock, so it reads a copy.
_trackers: dict[int, Tracker] = {}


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


def _enrol(tracker: Tracker) -> None:
    global _is_listening
    _trackers[id(tracker)] = tracker
    if not _is_listening:
        _is_listening = True
        _c.call("register_event_notification", _CALLBACK)
        # The library's thread must not call into an interpreter that is shutting down.
        atexit.register(_c.call, "register_event_notification", None)


def _after_fork() -> None:
    for tracker in _trackers.values():
        tracker.start_afresh()


os.register_at_fork(after_in_child=_after_fork)
