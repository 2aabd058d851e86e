"""Sessions: where jobs are submitted, and found again."""

from __future__ import annotations

import atexit
import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from . import _abi, _c, _records, _retries
from ._errors import Error, InvalidArgument, InvalidSession, OutOfResource
from ._job import Job, JobArray
from ._options import HOME, Options, Template, Word, check_key, index_list, positive, with_moments
from ._records import JobInfo, Machine
from ._retries import Submission
from ._tracker import Tracker

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def session_names() -> list[str]:
    """The names of the stored sessions."""
    return _c.strings("get_jsession_names")


def destroy_session(name: str) -> None:
    """Deletes a stored session. Its jobs keep running."""
    _c.call("destroy_jsession", _c.encode(name))


def _open(name: str | None, contact: str | None) -> _c.Owned:
    c_name, c_contact = (None if text is None else _c.encode(text) for text in (name, contact))
    try:
        return _c.Owned("jsession", "create_jsession", c_name, c_contact)
    except InvalidArgument:
        if name is None or name not in session_names():
            raise
    return _c.Owned("jsession", "open_jsession", c_name)


def _ids(function: str, *args: object) -> list[str]:
    return [_c.job_id(job) for job in _c.elements(function, *args)]


def _fixed(options: Options) -> Options:
    """The options as they are now, whatever becomes of the current directory and the caller's mappings."""
    fixed: dict[str, Any] = {
        name: dict(value) if isinstance(value, Mapping) else value for name, value in options.items()
    }
    if not (folder := os.fsdecode(options.get("cwd") or "")).startswith(HOME):
        fixed["cwd"] = os.path.join(os.getcwd(), folder)
    return cast(Options, fixed)


class Session:
    """A set of jobs on one backend. Any number of threads can share it.

    A session with a name is stored, and the same name opens it again, from any process. One without is deleted
    when it is closed. `contact` picks the backend, such as `slurm`, `local` or `pilot`; the default is
    DRMAA_CONTACT, else the configured one, else Slurm if it is there.
    """

    def __init__(self, name: str | None = None, *, contact: str | None = None) -> None:
        self._handle = _open(name, contact)
        self.name = _c.take_string(_c.pointer("jsession_get_session_name", self._handle))
        self.contact = _c.take_string(_c.pointer("jsession_get_contact", self._handle))
        if contact and contact != self.contact:
            _c.call("close_jsession", self._handle)
            raise InvalidArgument(f"the session {name!r} exists with the contact {self.contact!r}, not {contact!r}")
        self._is_temporary, self._owner, self._is_closed = name is None, os.getpid(), False
        try:
            if self._is_temporary:
                _c.call("jsession_set_temporary", self._handle)
            self._tracker = Tracker(self._handle, self.name, Job)
        except Error:
            self._release()
            raise
        atexit.register(self.close)

    def __repr__(self) -> str:
        return f"<libdrmaa.Session {self.name} on {self.contact}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Jobs keep running. For those that have not ended, `result` raises InvalidSession."""
        if self._is_closed:
            return
        self._tracker.close()
        self._release()
        self._is_closed = True
        atexit.unregister(self.close)

    def _release(self) -> None:
        # The session may have been destroyed already.
        with contextlib.suppress(InvalidSession, InvalidArgument):
            try:
                _c.call("close_jsession", self._handle)
            except OutOfResource:
                if not self._is_temporary:
                    raise
            # A forked child must not delete its parent's session.
            if self._is_temporary and self._owner == os.getpid():
                destroy_session(self.name)

    def submit(self, program: Word, /, *args: Word | float, **options: Unpack[Options]) -> Job:
        """Submits a program with its arguments, which no shell reads. See Options for the keywords."""
        return cast(Job, self._submit((program, *args), None, None, options))

    def submit_array(
        self,
        indices: Iterable[int] | int,
        program: Word,
        /,
        *args: Word | float,
        max_parallel: int | None = None,
        **options: Unpack[Options],
    ) -> JobArray:
        """Submits one task for each index, or for 1 to a number. INDEX stands for the task's."""
        return cast(JobArray, self._submit((program, *args), index_list(indices), max_parallel, options))

    def _submit(
        self, command: Sequence[object], indices: Sequence[int] | None, max_parallel: int | None, options: Options
    ) -> Submission:
        options = with_moments(options, lambda: _c.function("jsession_get_clock_offset")(self._handle))
        parents = _retries.as_parents(options.get("after"))
        retries = positive("retries", wanted) if (wanted := options.get("retries")) else 0
        limit = None if max_parallel is None else positive("max_parallel", max_parallel)
        check_key(options.get("key"))
        parent_ids = _retries.parent_ids(parents, self._tracker)
        if not retries and not _retries.may_be_submitted_again(parents):
            return self._run(Template(command, options, indices or (), parent_ids), indices is not None, limit)
        key = options.get("key") or f"unnamed:{os.urandom(16).hex()}"
        template = Template(command, {**options, "key": key}, indices or (), parent_ids)
        later, environment = _fixed(options), dict(os.environ)

        def submit_again(number: int, jobs: Sequence[Job], hold: bool) -> Submission:
            again = [job.index for job in jobs if job.index is not None]
            lost = {name: value for name, value in environment.items() if os.environ.get(name) != value}
            lost = {name: value for name, value in lost.items() if self._passes_variable(name)}
            variables = {**lost, **(later.get("env") or {})}
            changed: Options = {**later, "key": f"{key}\nretry {number}", "hold": hold, "env": variables}
            return self._run(Template(command, changed, again), bool(again), limit)

        first = self._run(template, indices is not None, limit)
        return _retries.Rounds(first, submit_again, retries, parents, bool(options.get("hold"))).submission

    def _passes_variable(self, name: str) -> bool:
        return bool(_c.function("jsession_passes_variable")(self._handle, _c.encode(name)))

    def _make_private_folder(self, folder: os.PathLike[str]) -> None:
        _c.call("jsession_make_private_folder", self._handle, _c.encode(folder))

    def _run(self, template: Template, is_array: bool, max_parallel: int | None) -> Submission:
        # A key may give jobs that this process knows already.
        began = 0 if template.has_key else self._tracker.tick()
        if not is_array:
            job = _c.Owned("j", "jsession_run_job", self._handle, template)
            return self._tracker.follow([_c.job_id(job)], began)[0]
        # The template has the indices.
        handle = _c.Owned(
            "jarray", "jsession_run_bulk_jobs", self._handle, template, 1, 1, 1, max_parallel or _abi.UNSET_NUM
        )
        tasks = self._tracker.follow(_ids("jarray_get_jobs", handle), began)
        known = self._tracker.arrays.get(_c.take_string(_c.pointer("jarray_get_id", handle)))
        if isinstance(known, JobArray) and tasks[0] in known:
            return known
        return JobArray(self._tracker, handle, tasks)

    def jobs(self) -> list[Job]:
        """The session's jobs that are not reaped, whichever process submitted them."""
        return self._tracker.follow(_ids("jsession_get_jobs", self._handle, None))

    def job(self, job_id: str) -> Job:
        """One of the session's jobs."""
        # The first call fails if the session is closed, and the second if the job is not in it.
        _c.take_string(_c.pointer("jsession_get_session_name", self._handle))
        _c.take_string(_c.pointer("j_get_id", _c.StoredJob(self.name, job_id)))
        return self._tracker.follow([job_id])[0]

    def categories(self) -> list[str]:
        """The configured values for `category`."""
        return _c.strings("jsession_get_job_categories", self._handle)

    def queues(self) -> list[str]:
        with self._monitor() as monitor:
            queues = _c.elements("msession_get_all_queues", monitor, None)
            return [_abi.QueueInfo.from_address(queue.address).name.decode() for queue in queues]

    def machines(self) -> list[Machine]:
        with self._monitor() as monitor:
            return [_records.machine(each) for each in _c.elements("msession_get_all_machines", monitor, None)]

    def all_jobs(self) -> list[JobInfo]:
        """Every job that the scheduler shows, whoever submitted it."""
        infos = []
        with self._monitor() as monitor:
            for job in _c.elements("msession_get_all_jobs", monitor, None):
                # It may have been reaped or purged since it was listed.
                with contextlib.suppress(InvalidArgument, InvalidSession):
                    infos.append(_records.job_info(job))
        return infos

    @contextlib.contextmanager
    def _monitor(self) -> Iterator[_c.Owned]:
        monitor = _c.Owned("msession", "open_msession", _c.encode(self.contact))
        try:
            yield monitor
        finally:
            _c.call("close_msession", monitor)
