"""The wheel under the glibc of RHEL 8 and the oldest Python that we support."""

import os
from pathlib import Path

from harness import DATA, run
from harness.packages import OUR_API, THEIR_API, TOOLS

PANIC = """
import ctypes, sys
library, clock = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(None)
text = ctypes.create_string_buffer(1024)
assert library.drmaa_init(b"dummy", text, 1024) == 0
def wait():
    code = library.drmaa_wait(b"DRMAA_JOB_IDS_SESSION_ANY", None, 0, None, ctypes.c_long(1), None, text, 1024)
    print(code, text.value.decode())
clock.break_clock(1)
wait()
clock.break_clock(0)
wait()
assert library.drmaa_exit(text, 1024) == 0
"""


def test_the_wheel_runs_jobs_and_catches_a_panic(release, old_glibc, slurm, workdir):
    def as_user(*command, **variables):
        return run(*command, env=os.environ | variables, user="daemon", group="daemon")

    run(old_glibc.python, "-m", "venv", "venv")
    python = "venv/bin/python"
    versions = "import os, sys; print(os.confstr('CS_GNU_LIBC_VERSION'), *sys.version_info[:2])"
    assert as_user(python, "-c", versions) == "glibc 2.28 3 9\n"
    run(python, "-m", "pip", "install", release.wheel, "drmaa==0.7.9", env=TOOLS)
    library, flavour = (as_user(python, "-m", "libdrmaa", "path", *more).strip() for more in ([], ["--gridengine"]))

    def run_jobs(contact):
        assert as_user(python, "-c", THEIR_API, DRMAA_CONTACT=contact, DRMAA_LIBRARY_PATH=library) == "4\n"
        assert as_user(python, "-c", OUR_API, DRMAA_CONTACT=contact) == "3\n"

    # This machine's libslurm needs this machine's glibc, so the helper gets that at first.
    run_jobs("slurm:transport=native")
    old_glibc.adopt(Path(library).with_name("drmaa"))
    for contact in ("slurm:transport=commands", "local", "pilot"):
        run_jobs(contact)
    assert as_user("venv/bin/drmaa", "--contact", "slurm", "run", "printenv", "SLURM_CLUSTER_NAME") == "sandbox\n"

    # Rust's standard library panics when it can't read the clock.
    run("cc", "-shared", "-fPIC", DATA / "clients/broken_clock.c", "-o", "clock.so")
    for path in (library, flavour):
        caught, after = as_user(python, "-c", PANIC, path, LD_PRELOAD=str(workdir / "clock.so")).splitlines()
        assert caught.startswith("1 a bug in libdrmaa: ") and after.startswith("18 ")
