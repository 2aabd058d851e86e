"""Functions as jobs."""

import concurrent.futures
import os
import signal
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from harness import run, until

STORY = """
import concurrent.futures, os, traceback
import libdrmaa, helper

class Diverged(Exception):
    pass

def fit(alpha):
    raise Diverged(alpha)

def scaled(factor):
    return lambda x, y=0: factor * x + y

with libdrmaa.Executor(time_limit=300, memory="100M") as executor:
    assert isinstance(executor, concurrent.futures.Executor)
    futures = [executor.submit(scaled(3), 2, y=1), executor.submit(helper.where), executor.submit(fit, 0.5)]
    killed = executor.submit(lambda: (print("last words"), os.kill(os.getpid(), 9)))
    assert list(executor.map(scaled(2), range(15), range(100, 200))) == [3 * x + 100 for x in range(15)]
    assert len(concurrent.futures.wait(futures).done) == 3
    assert [future.result() for future in futures[:2]] == [7, os.getcwd()]
    try:
        futures[2].result()
    except Diverged as error:
        assert error.args == (0.5,) and ", in fit" in traceback.format_exc()
    error = killed.exception()
    assert isinstance(error, libdrmaa.JobFailed) and "SIGKILL" in str(error) and "last words" in str(error.__cause__)
"""


def folders():
    return list(Path.cwd().parent.rglob(".drmaa-run-*"))


@pytest.mark.unprivileged
def test_functions_lambdas_and_closures(forgetful_contact, python):
    Path("code").mkdir()
    Path("code/helper.py").write_text("import os\ndef where(): return os.getcwd()")
    Path("code/story.py").write_text(STORY)
    run(python, "code/story.py")
    assert os.listdir() == ["code"] and folders() == []


@pytest.fixture
def executor(libdrmaa):
    with libdrmaa.Executor(contact="local:slots=4") as executor:
        yield executor
        executor.shutdown(cancel_futures=True)


def test_map_is_one_array_and_its_files_are_private(executor):
    values = executor.map(lambda _: os.environ["SLURM_ARRAY_JOB_ID"], range(6))
    [folder] = folders()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700 and len(set(values)) == 1
    until(lambda: os.listdir(folder) == ["call.py"])
    assert list(executor.map(abs, [])) == []
    chunked = list(executor.map(lambda x: (x, os.getpid()), range(7), chunksize=3))
    assert [x for x, _ in chunked] == list(range(7)) and len({pid for _, pid in chunked}) == 3


def test_a_small_function_runs_without_importing_cloudpickle(executor):
    factor = 3

    def closure(x, *, y=2):
        return [factor * x + y, {"cloudpickle", "pickle"} & set(sys.modules)]

    assert executor.submit(closure, 1).result() == [5, set()]
    assert executor.submit(lambda f: lambda: f(2), closure).result()()[0] == 8


def test_what_cannot_be_pickled_is_an_error(executor, libdrmaa):
    class Odd(Exception):
        def __init__(self, a, b):
            super().__init__(a + b)

    def raise_odd():
        raise Odd("not ", "rebuilt")

    with pytest.raises(TypeError, match="pickle"):
        executor.submit(str, threading.Lock())
    assert "pickle" in str(executor.submit(lambda: threading.Lock()).exception())
    with pytest.raises(libdrmaa.RemoteError, match="not rebuilt"):
        executor.submit(raise_odd).result()
    assert isinstance(executor.submit(lambda: os._exit(0)).exception(), libdrmaa.JobFailed)
    assert executor.submit(sys.exit, 4).exception().code == 4


def test_cancelling_and_timeouts_end_the_jobs(executor):
    future = executor.submit(time.sleep, 600)
    until(future.running)
    with pytest.raises(concurrent.futures.TimeoutError):
        next(executor.map(time.sleep, [600] * 8, timeout=0.1))
    assert future.cancel() and concurrent.futures.wait([future]).done == {future}
    executor.shutdown()
    assert folders() == []
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_shutdown_waits_for_callbacks(executor):
    saved = []
    executor.submit(time.sleep, 0.2).add_done_callback(lambda future: (time.sleep(0.3), saved.append(future)))
    executor.submit(os.system, "until [ -e go ]; do sleep 0.1; done").add_done_callback(lambda _: executor.shutdown())
    Path("go").touch()
    executor.shutdown()
    assert len(saved) == 1


def test_the_timeout_of_map_covers_arrays_that_wait_their_turn(forgetful, libdrmaa):
    executor = libdrmaa.Executor(contact="slurm", max_parallel=1, hold=True)
    with pytest.raises(concurrent.futures.TimeoutError, match="8 calls have not been submitted"), executor:
        executor.map(abs, range(20), timeout=0.1)
    assert folders() == []


def test_a_time_limit_is_the_cause_and_retries_rerun_exceptions(libdrmaa):
    def flaky(name):
        with open(name, "x"):
            raise OSError("first try")

    def second_time(name):
        return name if os.path.exists(name) else flaky(name)

    with libdrmaa.Executor(contact="local", retries=1) as executor:
        assert list(executor.map(second_time, "ab")) == ["a", "b"]
    with libdrmaa.Executor(contact="local", time_limit=1) as executor:
        assert executor.submit(time.sleep, 600).exception().info.cause == "timed_out"


def test_exit_waits_for_the_calls_and_ctrl_c_cancels_them(python, built, monkeypatch):
    monkeypatch.setenv("DRMAA_CONTACT", "local")
    begin = "import libdrmaa, os; e = libdrmaa.Executor(); "
    run(python, "-c", begin + "e.submit(os.system, 'sleep 0.3; touch done')")
    assert Path("done").exists() and folders() == []
    code = begin + "e.submit(os.system, 'touch started; sleep 600').result()"
    with subprocess.Popen([python, "-c", code], stderr=subprocess.DEVNULL) as driver:
        until(Path("started").exists)
        driver.send_signal(signal.SIGINT)
    until(lambda: "cancelled" in run(built / "drmaa", "status"))
    assert folders() == [] and run(built / "drmaa", "list") == "No sweeps.\n"
