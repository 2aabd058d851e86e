"""Jobs that are submitted again when they fail, by this process and for as long as their session is open.

A submission goes in rounds. Once every task of a round has ended, those that failed are the next round's array. Each
round has a key of its own, so a driver that is run again finds the same rounds.

A job with such a parent is cancelled by the parent's first failure, like any other. It is submitted again once all
its parents have succeeded.

A job whose outcome is lost may have succeeded, so it is never submitted again.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, Union

from . import _c
from ._errors import CommunicationError, Error, InvalidArgument, InvalidSession, InvalidState, TryLater
from ._job import Job, JobArray
from ._records import JobInfo, State
from ._tracker import Tracker

Submission = Union[Job, JobArray]

_MAX_DELAY = 30.0
# Seconds by which the times of two jobs' ends may be out of order.
_CLOCK_TOLERANCE = 2


def jobs_of(submission: Submission) -> Sequence[Job]:
    return [submission] if isinstance(submission, Job) else submission


def as_parents(after: Submission | Iterable[Submission] | None) -> list[Submission]:
    parents = [after] if isinstance(after, (Job, JobArray, str)) else list(after or ())
    for parent in parents:
        if not isinstance(parent, (Job, JobArray)):
            raise TypeError(f"after: expected jobs or arrays, not {type(parent).__name__}")
    return parents


def _has_succeeded(job: Job) -> bool:
    return job._has_result() and job.result().ok


def parent_ids(parents: Sequence[Submission], tracker: Tracker[Job]) -> list[str]:
    """The ids that the library has to judge. A parent that is known to have succeeded needs none."""
    ids = []
    for parent in parents:
        open_jobs = [job for job in jobs_of(parent) if not _has_succeeded(job)]
        for job in open_jobs:
            if job._tracker.name != tracker.name or job._is_reaped:
                raise InvalidArgument(f"after: job {job.id} is not in this session, or has been reaped")
        is_whole = isinstance(parent, JobArray) and not any(map(_was_submitted_again, parent))
        ids += [parent.id] if open_jobs and is_whole else [job.id for job in open_jobs]
    return ids


def may_be_submitted_again(parents: Sequence[Submission]) -> bool:
    return any(isinstance(job, RetriedJob) for parent in parents for job in jobs_of(parent))


def _was_submitted_again(job: Job) -> bool:
    return isinstance(job, RetriedJob) and len(job._tries) > 1


class RetriedJob(Job):
    """A job with all its tries. It has the id of the latest, and the result of the last."""

    def __init__(self, first: Job, is_held: bool) -> None:
        concurrent.futures.Future.__init__(self)
        self._tracker, self.id, self._tries = first._tracker, first.id, [first]
        self._is_stopped = False
        # The try that the caller's hold was for, counted from 1. It passes on from a try that never starts.
        self._held_try = int(is_held)
        self._unsettled = threading.Lock()

    @property
    def _handle(self) -> _c.StoredJob:
        return self._tries[-1]._handle

    def state(self) -> State:
        state = super().state()
        return State.REQUEUED if state.is_final and not self.done() else state

    def info(self) -> JobInfo:
        info = super().info()
        return dataclasses.replace(info, state=State.REQUEUED) if info.state.is_final and not self.done() else info

    def _act(self, action: str) -> None:
        _act([self], self._tries[-1], action)

    def terminate(self) -> None:
        _stop([self], self._tries[-1].terminate)

    def _cancel(self, jobs: Iterable[Job]) -> None:
        _cancel([self], self._tries[-1].cancel)

    def reap(self) -> None:
        if not self.done():
            raise InvalidState(f"can't reap job {self.id}: it has not ended")
        for job in self._tries:
            job.reap()
        self._is_reaped = True

    def _settle(self, error: Error | None = None, *, is_cancelled: bool = False) -> None:
        """Completes the future as its latest try was completed. Only the first call counts."""
        latest = self._tries[-1]
        if not self._unsettled.acquire(blocking=False):
            return
        if is_cancelled or latest.cancelled():
            concurrent.futures.Future.cancel(self)
            self.set_running_or_notify_cancel()
        elif failure := error or latest.exception():
            self.set_exception(failure)
        else:
            self.set_result(latest.result())


def _is_between_tries(job: RetriedJob) -> bool:
    return not job.done() and job._tries[-1].state().is_final


def _needs_hold(job: RetriedJob) -> bool:
    has_started = job._tries[-1].result().started is not None
    return job._held_try > len(job._tries) or (job._held_try > 0 and not has_started)


def _act(jobs: Sequence[RetriedJob], latest: Submission, action: str) -> None:
    """Acts on the latest tries. A hold or a release also counts for the next."""
    try:
        latest._act(action)
    except InvalidState:
        if action not in ("hold", "release") or not any(map(_is_between_tries, jobs)):
            raise
    for job in jobs:
        if action in ("hold", "release"):
            job._held_try = len(job._tries) + _is_between_tries(job) if action == "hold" else 0


def _stop(jobs: Sequence[RetriedJob], terminate: Callable[[], object]) -> None:
    """Terminates the running tries, and lets no more follow."""
    between_tries = list(filter(_is_between_tries, jobs))
    for job in jobs:
        job._is_stopped = True
    for job in between_tries:
        # Otherwise it is settled when the try's own future is.
        if job._tries[-1].done():
            job._settle()
    try:
        terminate()
    except InvalidState:
        if not between_tries:
            raise


def _cancel(jobs: Sequence[RetriedJob], cancel: Callable[[], object]) -> None:
    for job in jobs:
        job._is_stopped = True
    cancel()
    for job in jobs:
        if job._tries[-1].done():
            job._settle(is_cancelled=not _has_succeeded(job._tries[-1]))


class RetriedArray(JobArray):
    """An array with all its rounds. It has the id of the first, and its actions go to the latest."""

    def __init__(self, rounds: Rounds, first: JobArray) -> None:
        self._tracker, self._tasks, self._rounds, self.id = first._tracker, tuple(rounds.jobs), rounds, first.id

    def _act(self, action: str) -> None:
        _act(self._rounds.jobs, self._rounds.latest, action)

    def terminate(self) -> None:
        _stop(self._rounds.jobs, self._rounds.latest.terminate)

    def _cancel(self, jobs: Iterable[Job]) -> None:
        latest = self._rounds.latest
        _cancel(self._rounds.jobs, lambda: latest._cancel(jobs_of(latest)))


class Rounds:
    """Follows one submission. `submit` takes a round's number, the jobs that are in it, and whether to hold them."""

    def __init__(
        self,
        first: Submission,
        submit: Callable[[int, Sequence[Job], bool], Submission],
        retries: int,
        parents: Sequence[Submission],
        is_held: bool,
    ) -> None:
        self.latest, self._submit, self._retries, self._number = first, submit, retries, 0
        self._parents, self._parent_jobs = parents, [job for parent in parents for job in jobs_of(parent)]
        self._has_retried_parent = may_be_submitted_again(parents)
        self.jobs = [RetriedJob(job, is_held) for job in jobs_of(first)]
        self.submission: Submission = self.jobs[0] if isinstance(first, Job) else RetriedArray(self, first)
        self._follow(self.jobs)

    def _follow(self, jobs: Sequence[RetriedJob]) -> None:
        def on_end(job: RetriedJob) -> None:
            if not (self._deserves_retry(job) or self._may_have_lost_a_parent(job)):
                job._settle()

        for job in jobs:
            job._tries[-1].add_done_callback(lambda _, job=job: on_end(job))  # type: ignore[misc]
        when_all_done([job._tries[-1] for job in jobs], lambda: self._end_round(jobs))

    def _deserves_retry(self, job: RetriedJob) -> bool:
        info = _failure(job)
        return info is not None and info.cause not in ("cancelled", "lost") and self._retries > 0

    def _may_have_lost_a_parent(self, job: RetriedJob) -> bool:
        info = _failure(job)
        is_possible = self._has_retried_parent and self._number == 0
        return is_possible and info is not None and info.cause == "cancelled" and info.started is None

    def _end_round(self, jobs: Sequence[RetriedJob]) -> None:
        if any(self._deserves_retry(job) or self._may_have_lost_a_parent(job) for job in jobs):
            when_all_done(self._parent_jobs, lambda: self._start_round(jobs))

    def _parent_failures(self, job: RetriedJob) -> list[tuple[float, float]]:
        """When the tries that the job was to follow failed, and by when the scheduler would cancel it for that.

        The two differ for a whole array: a pool acts at its first failure, and Slurm at its end.
        """
        try:
            template = _c.Owned("jtemplate", "j_get_jtemplate", job._tries[0]._handle)
        except Error:
            return []
        followed = set(_c.take_string(_c.function("get_instance_value")(template, b"libdrmaa_jt_after")).split())
        failures = []
        for parent in self._parents:
            tasks = [task for task in jobs_of(parent) if isinstance(task, RetriedJob)]
            ends = [_end_time(each) for task in tasks for each in task._tries[:-1] if each.id in followed]
            failures += [(end, end) for end in ends]
            first_ends = [_end_time(task._tries[0]) for task in tasks if _was_submitted_again(task)]
            if isinstance(parent, JobArray) and parent.id in followed and first_ends:
                failures.append((min(first_ends), max(_end_time(task._tries[0]) for task in tasks)))
        return failures

    def _start_round(self, jobs: Sequence[RetriedJob]) -> None:
        """The round gets a thread, since its submission may have to wait for room."""
        may_go_on = all(map(_has_succeeded, self._parent_jobs)) and not any(job._is_stopped for job in jobs)
        failures = self._parent_failures(jobs[0]) if may_go_on and any(map(self._may_have_lost_a_parent, jobs)) else []

        def has_lost_a_parent(job: RetriedJob) -> bool:
            if not failures or not self._may_have_lost_a_parent(job):
                return False
            # One that ended at any other time was cancelled by somebody.
            end = _end_time(job._tries[-1])
            return "was to follow" in (job._tries[-1].result().reason or "") or any(
                abs(end - first) <= _CLOCK_TOLERANCE or end + _CLOCK_TOLERANCE >= last for first, last in failures
            )

        # Whoever cancels a session reaches only the tasks that are unfinished, and means the others too.
        is_wanted = may_go_on and all(has_lost_a_parent(job) for job in jobs if _was_cancelled(job._tries[-1]))
        again = []
        for job in jobs:
            if is_wanted and (self._deserves_retry(job) or has_lost_a_parent(job)):
                again.append(job)
            else:
                job._settle()
        self._retries -= any(map(self._deserves_retry, again))
        self._number += 1
        if again:
            try:
                threading.Thread(target=self._submit_round, args=(again,), name="libdrmaa-retry", daemon=True).start()
            except RuntimeError:
                self._submit_round(again)

    def _submit_round(self, jobs: Sequence[RetriedJob]) -> None:
        delay = 1.0
        while jobs := [job for job in jobs if not job._is_stopped]:
            holds = list(map(_needs_hold, jobs))
            try:
                self.latest = self._submit(self._number, jobs, any(holds))
            except (TryLater, CommunicationError):
                # The round's key keeps a submission that got no answer from being doubled.
                time.sleep(delay)
                delay = min(2 * delay, _MAX_DELAY)
                continue
            except Error as error:
                if not isinstance(error, InvalidSession):
                    logging.getLogger("libdrmaa").warning("can't submit job %s again: %s", jobs[0].id, error)
                for job in jobs:
                    job._settle(error if isinstance(error, InvalidSession) else None)
                return
            for job, new, is_held in zip(jobs, jobs_of(self.latest), holds):
                job._tries.append(new)
                job.id, job._held_try = new.id, len(job._tries) * is_held
                if any(holds) and not is_held:
                    with contextlib.suppress(Error):
                        new.release()
            self._follow(jobs)
            for job in jobs:
                if job._is_stopped:
                    job._tries[-1].cancel()
            return


def _was_cancelled(job: Job) -> bool:
    return job.cancelled() or (job._has_result() and job.result().cause == "cancelled")


def _end_time(job: Job) -> float:
    info = job.result()
    return (info.ended or info.submitted or datetime.now()).timestamp()


def _failure(job: RetriedJob) -> JobInfo | None:
    """The result of its latest try, if that failed and the caller has not stopped the job."""
    latest = job._tries[-1]
    return latest.result() if latest._has_result() and not latest.result().ok and not job._is_stopped else None


def when_all_done(jobs: Sequence[concurrent.futures.Future[Any]], then: Callable[[], None]) -> None:
    # It counts down without a lock, and the last number is for this call itself.
    left = iter(range(len(jobs), -1, -1))

    def count(_: object) -> None:
        if next(left) == 0:
            then()

    for job in jobs:
        job.add_done_callback(count)
    count(None)
