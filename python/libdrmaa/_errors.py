"""An exception for each of the library's error codes."""

import concurrent.futures


class Error(Exception):
    """The base of this package's exceptions."""


class Denied(Error):
    """The scheduler refused, and a retry won't help."""


class CommunicationError(Error):
    """The scheduler can't be reached."""


class TryLater(Error):
    """The scheduler refused, but a retry may work."""


class Timeout(Error, concurrent.futures.TimeoutError):
    """A wait timed out. The job is not affected."""


class InternalError(Error):
    """A fault in the library or in a system call."""


class InvalidArgument(Error, ValueError):
    """A bad option, name or id, or a job that could never run."""


class InvalidSession(Error):
    """The session has been closed or destroyed."""


class InvalidState(Error):
    """The job's state forbids the action."""


class OutOfResource(Error):
    """Out of disk space, descriptors or the like."""


class NoThread(OutOfResource, RuntimeError):
    """A thread can't start. It is also a RuntimeError, which is what `threading` raises."""


class UnsupportedAttribute(Error):
    """The backend lacks one of the job's options."""


class UnsupportedOperation(Error):
    """The backend lacks the feature."""


# By drmaa2_error. Other codes are a plain Error.
BY_CODE: dict[int, type[Error]] = {
    1: Denied,
    2: CommunicationError,
    3: TryLater,
    5: Timeout,
    6: InternalError,
    7: InvalidArgument,
    8: InvalidSession,
    9: InvalidState,
    10: OutOfResource,
    11: UnsupportedAttribute,
    12: UnsupportedOperation,
}
