"""Ctrl-C, the GIL, leaks, forks and exits. Each test has an interpreter of its own."""

import signal
import subprocess
import sys
import textwrap

import pytest

from harness import run


def python(script):
    done = subprocess.run([sys.executable, "-X", "dev", "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    "wait",
    [
        "job.result()",
        "job.wait_started()",
        "array.results()",
        "next(libdrmaa.as_completed(array))",
        "asyncio.run(main())",
    ],
)
def test_ctrl_c_interrupts_any_wait_and_other_threads_run_meanwhile(libdrmaa, wait):
    script = f"""
        import asyncio, libdrmaa, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        async def main():
            await job
        def report():
            for _ in range(20):
                time.sleep(0.01)
            print("waiting", flush=True)
        with libdrmaa.Session(contact="dummy") as session:
            job, array = session.submit("true", hold=True), session.submit_array(2, "true", hold=True)
            try:
                threading.Thread(target=report).start()
                {wait}
            except KeyboardInterrupt:
                print("interrupted")
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "waiting\n"
        child.send_signal(signal.SIGINT)
        assert (child.communicate(timeout=60)[0], child.returncode) == ("interrupted\n", 0)
    assert libdrmaa.session_names() == []


def test_nothing_leaks():
    growth = python("""
        import contextlib, ctypes, gc, libdrmaa, os, sys, threading, time
        class Heap(ctypes.Structure):
            _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped f g in_use i j".split()]
        libc = ctypes.CDLL(None)
        libc.mallinfo2.restype = Heap

        def measure(rounds):
            big = "x" * 20_000
            for _ in range(rounds):
                with libdrmaa.Session(contact="local") as session:
                    session.submit("true", big, env={"BIG": big}, stdout=os.devnull).result()
                    held = session.submit_array(2, "true", hold=True)
                    for _ in range(40):
                        held[0].info(), session.jobs(), session.machines(), session.queues()
                        with contextlib.suppress(libdrmaa.InvalidArgument):
                            session.submit("true", big, native=f"--comment={big}", category="none")
                    held.terminate()
            del session, held
            while any(thread.name.startswith("libdrmaa") for thread in threading.enumerate()):
                time.sleep(0.01)
            gc.collect()
            return libc.mallinfo2().in_use, len(gc.get_objects()), len(os.listdir("/proc/self/fd"))

        before = measure(2)
        print(*(after - first for after, first in zip(measure(10), before)))
    """)
    heap, objects, descriptors = map(int, growth.split())
    # The smallest thing that could leak, a handle, would take 400 times about 100 bytes.
    assert (heap < 30_000, objects < 10, descriptors <= 0) == (True, True, True), growth


def test_a_forked_child_can_wait_and_leaves_the_session_to_its_parent():
    output = python("""
        import libdrmaa, os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        session = libdrmaa.Session(contact="local")
        job = session.submit("sh", "-c", "exit 4", hold=True)
        if os.fork() == 0:
            job.release()
            print(job.result().exit_status, session.submit("true").result().ok)
            sys.exit()
        os.wait()
        print(job.result().exit_status, libdrmaa.session_names() == [session.name])
    """)
    assert output == "4 True\n4 True\n"


def test_exiting_in_the_middle_is_clean(libdrmaa):
    python("import libdrmaa; libdrmaa.Session(contact='dummy:run=0.001').submit_array(300, 'true', max_parallel=3)")
    assert libdrmaa.session_names() == []


def test_threads_share_a_session(libdrmaa):
    from concurrent.futures import ThreadPoolExecutor

    with libdrmaa.Session(contact="local") as session, ThreadPoolExecutor(8) as threads:
        statuses = threads.map(lambda n: session.submit("sh", "-c", f"exit {n}").result().exit_status, range(40))
        assert list(statuses) == list(range(40))


def test_another_library_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", "/dev/null")
    with pytest.raises(AssertionError, match="/dev/null can't be used as libdrmaa"):
        run(sys.executable, "-c", "import libdrmaa; libdrmaa.Session()")
