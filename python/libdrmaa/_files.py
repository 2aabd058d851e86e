"""Where the shared library and the command are."""

import os
import signal
import sys
from pathlib import Path

from ._errors import Error

PACKAGE = Path(__file__).resolve().parent


def library_path() -> Path:
    """The shared library that this package loads.

    A wheel has its own. In a checkout it is the one that DRMAA_LIBRARY_PATH names, else the release build.
    """
    bundled = PACKAGE / "lib/libdrmaa.so.1"
    if bundled.exists():
        return bundled
    path = Path(os.environ.get("DRMAA_LIBRARY_PATH") or PACKAGE.parents[1] / "target/release/libdrmaa.so")
    if not path.exists():
        raise Error(f"{path} does not exist; run `cargo build --release`, or set DRMAA_LIBRARY_PATH")
    return path.absolute()


def gridengine_path() -> Path:
    """The library for programs that were built against Grid Engine."""
    path = library_path().with_name("libdrmaa.so.1.0")
    if not path.exists():
        raise Error(f"{path} does not exist; of the wheels, only a release's has the Grid Engine flavour")
    return path


def run_command() -> None:
    """Executes the `drmaa` command. It keeps argv[0], which selects the tool."""
    # Python ignores these, and jobs would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(library_path().with_name("drmaa"), sys.argv)
