"""The scheduler's reports on jobs and machines, as plain data."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from . import _abi, _c
from ._errors import Error


class State(enum.Enum):
    """DRMAA 2's job states."""

    UNDETERMINED = 0
    QUEUED = 1
    QUEUED_HELD = 2
    RUNNING = 3
    SUSPENDED = 4
    REQUEUED = 5
    REQUEUED_HELD = 6
    DONE = 7
    FAILED = 8

    @property
    def is_final(self) -> bool:
        return self in (State.DONE, State.FAILED, State.UNDETERMINED)


@dataclass(frozen=True)
class JobInfo:
    """A job at one moment; for a job that has ended, its result. What isn't known is None."""

    id: str
    state: State
    exit_status: int | None
    signal: str | None
    """The name of the signal that ended it, such as SIGKILL."""
    cause: str | None
    """finished, cancelled, timed_out, out_of_memory, node_failure, preempted, launch_failure or lost."""
    reason: str | None
    """Why it waits or how it ended, as human-readable text."""
    name: str | None
    owner: str | None
    queue: str | None
    hosts: tuple[str, ...]
    slots: int | None
    submitted: datetime | None
    started: datetime | None
    ended: datetime | None
    wall_time: timedelta | None
    cpu_time: timedelta | None
    peak_memory: int | None
    """In bytes."""

    @property
    def ok(self) -> bool:
        """Whether it ran to its end and exited with 0."""
        return self.state is State.DONE

    def check(self) -> JobInfo:
        """Raises JobFailed unless the job is `ok`."""
        if not self.ok:
            raise JobFailed(self)
        return self

    def __str__(self) -> str:
        if self.cause == "finished":
            why: str | None = f"killed by {self.signal}" if self.signal else f"exit status {self.exit_status}"
        else:
            why = self.reason or self.cause
        return f"job {self.id} {self.state.name.lower()}" + (f": {why}" if why else "")


class JobFailed(Error):
    """Raised by `JobInfo.check`."""

    def __init__(self, info: JobInfo) -> None:
        super().__init__(info)
        self.info = info

    def __str__(self) -> str:
        return str(self.info)


@dataclass(frozen=True)
class Machine:
    name: str
    available: bool
    sockets: int
    cores_per_socket: int
    threads_per_core: int
    load: float | None
    memory: int | None
    """In bytes."""
    os: str | None
    """A member of drmaa2_os, such as LINUX."""
    architecture: str | None
    """A member of drmaa2_cpu, such as X64."""

    @property
    def cpus(self) -> int:
        return self.sockets * self.cores_per_socket * self.threads_per_core


def _count(value: int) -> int | None:
    return value if value >= 0 else None


def _datetime(seconds: int) -> datetime | None:
    return datetime.fromtimestamp(seconds, timezone.utc) if seconds > 0 else None


def _duration(seconds: int) -> timedelta | None:
    return timedelta(seconds=seconds) if seconds >= 0 else None


def job_info(job: _c.StoredJob | _c.Element) -> JobInfo:
    owned = _c.Owned("jinfo", "j_get_info", job)
    info = _abi.JInfo.from_address(owned.address)

    def extra(name: bytes) -> str | None:
        return _c.take_string(_c.function("get_instance_value")(owned, b"libdrmaa_ji_" + name)) or None

    peak_memory = extra(b"peak_memory")
    return JobInfo(
        id=info.jobId.decode(),
        state=State(info.jobState),
        exit_status=_count(info.exitStatus),
        signal=_c.decode(info.terminatingSignal),
        cause=extra(b"cause"),
        reason=_c.decode(info.annotation),
        name=_c.decode(info.jobName),
        owner=_c.decode(info.jobOwner),
        queue=_c.decode(info.queueName),
        hosts=tuple(_abi.SlotInfo.from_address(slot).machineName.decode() for slot in _c.items(info.allocatedMachines)),
        slots=_count(info.slots),
        submitted=_datetime(info.submissionTime),
        started=_datetime(info.dispatchTime),
        ended=_datetime(info.finishTime),
        wall_time=_duration(info.wallclockTime),
        cpu_time=_duration(info.cpuTime),
        peak_memory=int(peak_memory) if peak_memory else None,
    )


def machine(element: _c.Element) -> Machine:
    info = _abi.MachineInfo.from_address(element.address)
    return Machine(
        name=info.name.decode(),
        available=bool(info.available),
        sockets=info.sockets,
        cores_per_socket=info.coresPerSocket,
        threads_per_core=info.threadsPerCore,
        load=info.load if info.load >= 0 else None,
        memory=info.physMemory * 1024 if info.physMemory >= 0 else None,
        os=dict(enumerate(_abi.OS.split())).get(info.machineOS),
        architecture=dict(enumerate(_abi.CPU.split())).get(info.machineArch),
    )
