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
        """Also for after a fork, when the threads and whatever they held are gone."""
        self._lock = threading.Lock()
        self.settling = threading.RLock()
        """Held from a cancellation until its claim, so that the job's end can't complete the future first."""
        self.ended: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._is_staffed = False

    def follow(self, handles: Iterable[_c.Owned | _c.Element]) -> list[Job]:
        """The one Job for each handle."""
        jobs, new = [], []
        with self._lock:
            if self._is_closed:
                raise InvalidSession("the session has been closed")
            for handle in handles:
                job_id = _c.take_string(_c.pointer("j_get_id", handle))
                job = self._jobs.get(job_id)
                if job is None:
                    job = self._jobs[job_id] = self._unfinished[job_id] = Job(self, handle, job_id)
                    new.append(job_id)
                jobs.append(job)
        # Their events may have come and gone.
        for job_id in new:
            self.ended.put(job_id)
        self.staff()
        return jobs

    def staff(self) -> None:
        """Starts the threads if there is work for them."""
        with self._lock:
            if self._is_staffed or not self._unfinished:
                return
            self._is_staffed = True
        threading.Thread(target=self._settle, name="libdrmaa-settle", daemon=True).start()
        threading.Thread(target=self._keep_waiting, name="libdrmaa-wait", daemon=True).start()

    def claim(self, job_id: str) -> Job | None:
        """Takes over the duty to complete a job's future, unless somebody else has."""
        with self._lock:
            return self._unfinished.pop(job_id, None)

    def close(self) -> None:
        """Completes every future: with its result if there is one by now, else with InvalidSession."""
        with self._lock:
            self._is_closed = True
            left = list(self._unfinished)
        _trackers.pop(id(self), None)
        for job_id in left:
            self._complete(job_id)
            if job := self.claim(job_id):
                job.set_exception(InvalidSession(f"the session was closed before job {job_id} ended"))

    def has_started(self, job: _c.Owned | _c.Element, may_block: bool) -> bool:
        try:
            self._wait("started", job, int(may_block))
        except Timeout:
            return False
        return True

    def _wait(self, stage: str, job: _c.Owned | _c.Element, timeout: int) -> None:
        jobs = _c.Owned("list", "list_create", _abi.JOBLIST, None)
        _c.call("list_add", jobs, job)
        # InvalidState means that the job is lost, and so has got as far as it will.
        with contextlib.suppress(InvalidState):
            _c.pointer(f"jsession_wait_any_{stage}", self._session, jobs, timeout)

    def _settle(self) -> None:
        while (job_id := self.ended.get()) is not None:
            self._complete(job_id)

    def _complete(self, job_id: str) -> None:
        """Completes the job's future if the job has ended, or if it can't be followed any more."""
        job = self._unfinished.get(job_id)
        if job is None:
            return
        try:
            if job.state().is_final:
                info = job_info(job._handle)
                with self.settling:
                    is_mine = self.claim(job_id)
                if is_mine:
                    job.set_result(info)
        except Error as error:
            if self.claim(job_id):
                job.set_exception(error)

    def _oldest(self) -> Job | None:
        with self._lock:
            job = next(iter(self._unfinished.values()), None)
            if job is None:
                self._is_staffed = False
                self.ended.put(None)
            return job

    def _keep_waiting(self) -> None:
        while job := self._oldest():
            try:
                self._wait("terminated", job._handle, 1)
            except Timeout:
                continue
            except Error as error:
                if self.claim(job.id):
                    job.set_exception(error)
            # This also covers an event that never came, as for a job that had ended before a fork.
            self._complete(job.id)


# By id. The event thread takes no lock, so it reads a copy.
_trackers: dict[int, Tracker] = {}


def _on_event(slot: Any) -> None:
    event = _abi.Notification.from_address(slot[0])
    if event.jobState != _abi.UNSET_JSTATE and State(event.jobState).is_final:
        name = _c.decode(event.sessionName)
        for tracker in _trackers.copy().values():
            if tracker.name == name and event.jobId.decode() in tracker._unfinished:
                tracker.ended.put(event.jobId.decode())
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
