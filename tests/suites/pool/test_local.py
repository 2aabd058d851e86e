"""What the local backend does beyond the behaviour that all backends share."""

import os
import sys
import time
from pathlib import Path

import pytest

from harness import until
from harness.backends import pool_id
from harness.drmaa1 import HELD, QUEUED, RELEASE, RESUME, RUNNING, SUSPEND, TERMINATE, Code, refusal
from harness.users import in_child

TWO = "local:slots=2"


def sh(session, script, native="", **attributes):
    return session.run("/bin/sh", "-c", script, native_specification=native, **attributes)


def test_jobs_take_the_slots_that_they_ask_for(connect, pool):
    session = connect("local:slots=3")
    wide, late, narrow = (sh(session, pool.gate(), native) for native in ("-c 2", "-n 2", ""))
    until(lambda: session.state(narrow) == RUNNING)
    assert [session.state(job) for job in (wide, late)] == [RUNNING, QUEUED]
    assert pool.reason("local", late) == "waiting for 2 CPUs to be free"
    Path("open").touch()
    assert [session.wait(job).end for job in (wide, late, narrow)] == [0, 0, 0]


def test_the_order_is_by_niceness_then_age(connect, pool):
    session = connect("local:slots=1")
    sh(session, pool.gate())
    jobs = [sh(session, f"echo {name} >>order", nice) for name, nice in (("c", "--nice=5"), ("a", ""), ("b", ""))]
    Path("open").touch()
    session.synchronize(jobs)
    assert pool.lines("order") == ["a", "b", "c"]


def test_an_array_keeps_to_its_limit(pool):
    alone = "mkdir busy && echo $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_MAX >>order && sleep 0.05 && rmdir busy"
    done = pool.drmaa("local:slots=4", "run", "--array", "1-5%1", "--", "sh", "-c", alone)
    assert done.returncode == 0, done.stderr
    assert pool.lines("order") == [f"{index}/5" for index in range(1, 6)]


def test_a_specification_for_slurm_works(connect, monkeypatch, capfd):
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "WARNING")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "99")
    session = connect(TWO)
    Path("in").write_text("fed\n")
    native = "-p big -A lab -N 1 --gres=gpu:4 -C avx512 -c 2 --mem=10M -t 5 -J named -i in -o %x-%j.out -e %x.err"
    script = 'cat; echo $SLURM_CPUS_ON_NODE "${!DRMAA_JOB_ID}" "[$SLURM_JOB_ID$SLURM_ARRAY_TASK_ID]"; echo bad >&2'
    job = session.run("/bin/bash", "-c", script, native_specification=native)
    assert session.wait(job).end == 0
    assert (Path(f"named-{job}.out").read_text(), Path("named.err").read_text()) == (f"fed\n2 {job} []\n", "bad\n")
    log = capfd.readouterr().err
    assert all(f"ignoring --{name}:" in log for name in ("partition", "account", "gres", "constraint"))
    assert "--time" not in log


def test_export_selects_variables(connect, monkeypatch, pool):
    monkeypatch.setenv("KEPT", "1")
    monkeypatch.setenv("DROPPED", "2")
    session = connect(TWO)
    assert session.wait(sh(session, "echo $KEPT.$DROPPED.$NEW >out", "--export=KEPT,NEW=3")).end == 0
    assert pool.lines("out") == ["1..3"]


def test_nonsense_and_what_can_never_fit_are_refused(connect):
    session = connect(TWO)
    for native, code, cause in [
        ("--no-such-thing", Code.INVALID_VALUE, "no-such-thing"),
        ("--mem=lots", Code.INVALID_VALUE, "--mem"),
        ("-N many", Code.INVALID_VALUE, "--nodes"),
        ("--begin=soon", Code.INVALID_VALUE, "--begin"),
        ("-d sometime:1", Code.INVALID_VALUE, "--dependency"),
        ("-d afterok:77", Code.DENIED, "job 77"),
        ("--deadline=2001-01-01", Code.DENIED, "deadline"),
        ("-c 3", Code.DENIED, "3 CPUs"),
        ("--mem=900T", Code.DENIED, "never"),
    ]:
        error = refusal(sh, session, "true", native)
        assert error.code == code and cause in error.text, native
    assert sh(session, "true") == pool_id(1)


@pytest.mark.parametrize("contact", ["local:slots=0", "local:slots=x", "local:cpus=2"])
def test_a_bad_contact(connect, contact):
    error = refusal(connect, contact)
    assert error.code == Code.INVALID_CONTACT and "slots=N" in error.text


def test_dependencies(connect, pool):
    session = connect(TWO)
    good, bad = sh(session, "touch good", **HELD), sh(session, "exit 1", **HELD)
    tasks = session.bulk(session.template("/bin/sh", "-c", "exit $((SLURM_ARRAY_TASK_ID == 2))", **HELD), 1, 3)
    array = tasks[0].split("_")[0]
    expected = {
        f"afterok:{good}": 0,
        f"afterok:{good}:{bad}": "aborted",
        f"afterok:{bad}?afterok:{good}": 0,
        f"afternotok:{bad},afterany:{good}": 0,
        f"afternotok:{good}": "aborted",
        f"afterok:{array}": "aborted",
        f"after:{array},afterok:{good}": 0,
        f"afterok:{array}_3:{good}": 0,
    }
    jobs = {text: sh(session, "test -e good", f"-d {text}") for text in expected}
    twins = session.bulk(session.template("/bin/true", native_specification=f"-d aftercorr:{array}"), 1, 3)
    assert pool.reason("local", twins[0]) == "waiting for its dependency"
    for job in (bad, *tasks, good):
        session.control(job, RELEASE)
    assert {text: session.wait(job).end for text, job in jobs.items()} == expected
    assert [session.wait(job).end for job in twins] == [0, "aborted", 0]
    assert "its dependency can never be met" in pool.reason("local", twins[1])


def test_singletons_run_one_at_a_time(connect):
    session = connect("local:slots=4")
    jobs = [sh(session, "mkdir busy && sleep 0.05 && rmdir busy", "-J same -d singleton") for _ in range(4)]
    assert [session.wait(job).end for job in jobs] == [0] * 4


def test_time_limits_and_deadlines(connect, pool):
    session = connect("local:slots=4")
    polite = sh(session, "trap 'exit 0' TERM; sleep 600 & wait", "-t 0:0:1")
    running, held = (sh(session, "sleep 600", f"--deadline=now+4 {hold}") for hold in ("", "-H"))
    assert [session.wait(job).end for job in (polite, running, held)] == ["SIGTERM", "SIGTERM", "aborted"]
    assert "timed out" in pool.drmaa("local", "status", polite).stdout


def test_terminate_ends_the_whole_tree(connect, pool):
    session = connect(TWO)
    script = """
        sh -c 'trap "touch warned; exit" TERM; echo $$ >child; while sleep 0.1; do :; done; sleep 600' &
        (setsid sh -c 'echo $$ >daemon; exec sleep 600' &)
        setsid env -i /bin/sh -c 'trap "" TERM; echo $$ >stubborn; exec sleep 600' &
        wait"""
    job, bystander = sh(session, script), sh(session, f"(setsid sleep 600 & echo $! >other); {pool.gate()}")
    *pids, other = (pool.number(name) for name in ("child", "daemon", "stubborn", "other"))
    session.control(job, TERMINATE)
    assert session.wait(job).end == "SIGTERM"
    assert [pool.state_of(pid) for pid in pids] == [None] * 3 and Path("warned").exists()
    assert pool.state_of(other)
    Path("open").touch()
    assert session.wait(bystander).end == 0
    until(lambda: not pool.state_of(other))


def test_suspend_stops_the_whole_tree(connect, pool):
    session = connect(TWO)
    job = sh(session, "setsid sh -c 'echo $$ >child; exec sleep 600' & echo $$ >parent; wait")
    pids = [pool.number("child"), pool.number("parent")]
    until(lambda: session.state(job) == RUNNING)
    for action, letter in [(SUSPEND, "T"), (RESUME, "S"), (SUSPEND, "T")]:
        session.control(job, action)
        until(lambda letter=letter: [pool.state_of(pid) for pid in pids] == [letter] * 2)
    session.control(job, TERMINATE)
    assert session.wait(job).end == "SIGTERM"


def test_cpu_time_and_peak_memory_are_real(connect):
    session = connect(TWO)
    work = "import time\nheld = b'x' * (80 << 20)\nwhile time.process_time() < 0.3: pass"
    busy = session.wait(session.run("/bin/sh", "-c", '"$0" -c "$1"; true', sys.executable, work)).usage
    idle = session.wait(session.run("/bin/true")).usage
    assert float(busy["cpu"]) >= 0.29 > float(idle["cpu"])
    assert float(busy["mem"]) > 4 * float(idle["mem"]) > 0


def test_a_named_pipe_holds_up_no_other_job(connect):
    session = connect(TWO)
    os.mkfifo("pipe")
    blocked = session.run("/bin/cat", input_path=":pipe")
    until(lambda: session.state(blocked) == RUNNING)
    session.control(blocked, TERMINATE)
    assert session.wait(blocked).end == "SIGTERM"
    reader = session.run("/bin/cat", input_path=":pipe", output_path=":out")
    assert session.wait(sh(session, "echo through >pipe")).end == 0
    assert (session.wait(reader).end, Path("out").read_text()) == (0, "through\n")


def test_a_job_starts_clean(connect, pool):
    session = connect(TWO)
    jobs = [
        session.run("/bin/ls", "/proc/self/fd", output_path=":descriptors"),
        session.run("/bin/grep", "^Sig[BI]", "/proc/self/status", output_path=":signals"),
    ]
    session.synchronize(jobs)
    assert pool.lines("descriptors") == ["0", "1", "2", "3"]
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in pool.lines("signals")] == [0, 0]


def test_long_shell_text_and_many_environments(connect, pool, monkeypatch):
    session = connect(TWO)
    assert session.wait(session.run("true; printf %s", *["é" * 30_000] * 4, output_path=":out")).end == 0
    assert Path("out").read_text() == "é" * 120_000
    jobs = []
    for number in [*range(70), 0]:
        monkeypatch.setenv("NUMBER", str(number))
        jobs.append(sh(session, "exit $NUMBER"))
    assert [session.wait(job).end for job in jobs] == [*range(70), 0]


def test_a_forked_client_has_its_own_connection(connect):
    session = connect(TWO)
    before = sh(session, "exit 1")

    def child():
        assert [session.wait(job, 30).end for job in (before, sh(session, "exit 2"))] == [1, 2]
        session.close()

    in_child(child)
    assert [session.wait(job, 30).end for job in (before, sh(session, "exit 3"))] == [1, 3]


def test_a_start_time_keeps_the_dispatcher_up(connect, pool):
    session, start = connect(TWO), int(time.time()) + 6
    sh(session, "date +%s >started", f"--begin=uts{start}")
    session.close()
    assert pool.number("started") >= start


def test_a_job_can_submit_to_its_own_pool(connect, pool):
    session = connect("local")
    job = sh(session, f"{pool.command} --contact local run --detach -- sh -c 'exit 6' >inner")
    assert session.wait(job).end == 0
    assert session.wait(Path("inner").read_text().strip()).end == 6
