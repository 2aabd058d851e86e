"""Run and follow batch jobs, on Slurm or on this machine.

>>> import libdrmaa
>>> with libdrmaa.Session(contact="dummy:exit=3") as session:
...     session.submit("./simulate", "--steps", "10", time_limit=600).result().exit_status
3
"""

from ._errors import (
    CommunicationError,
    Denied,
    Error,
    InternalError,
    InvalidArgument,
    InvalidSession,
    InvalidState,
    OutOfResource,
    Timeout,
    TryLater,
    UnsupportedAttribute,
    UnsupportedOperation,
)
from ._executor import Executor
from ._files import library_path
from ._job import Job, JobArray, as_completed
from ._options import HOME, INDEX, STDOUT, Options
from ._records import JobFailed, JobInfo, Machine, State
from ._results import FunctionFuture, RemoteError, RemoteTraceback
from ._session import Session, destroy_session, session_names

__all__ = [
    "HOME",
    "INDEX",
    "STDOUT",
    "CommunicationError",
    "Denied",
    "Error",
    "Executor",
    "FunctionFuture",
    "InternalError",
    "InvalidArgument",
    "InvalidSession",
    "InvalidState",
    "Job",
    "JobArray",
    "JobFailed",
    "JobInfo",
    "Machine",
    "Options",
    "OutOfResource",
    "RemoteError",
    "RemoteTraceback",
    "Session",
    "State",
    "Timeout",
    "TryLater",
    "UnsupportedAttribute",
    "UnsupportedOperation",
    "as_completed",
    "destroy_session",
    "library_path",
    "session_names",
]
