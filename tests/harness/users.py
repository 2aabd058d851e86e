"""Running part of a test as an ordinary user."""

import os
import pwd
import traceback

# Every Debian system has this account, so the tests need not make one.
ORDINARY = pwd.getpwnam("daemon")


def in_child(work, unprivileged=False):
    """Runs `work` in a forked process, and fails if it does."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            if unprivileged:
                os.setgroups([])
                os.setgid(ORDINARY.pw_gid)
                os.setuid(ORDINARY.pw_uid)
                os.environ.update(USER=ORDINARY.pw_name, LOGNAME=ORDINARY.pw_name)
            work()
        except BaseException:
            os.write(writer, traceback.format_exc().encode(errors="replace")[-30000:])
            os._exit(1)
        os._exit(0)
    os.close(writer)
    status = os.waitpid(pid, 0)[1]
    os.set_blocking(reader, False)
    with open(reader, "rb") as failure:
        assert status == 0, f"the child ended with status {status}:\n{(failure.read() or b'').decode()}"
