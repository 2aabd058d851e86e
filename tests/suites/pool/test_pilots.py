"""Pilots on real Slurm: where jobs land, and what happens when a pilot or the dispatcher goes away."""

import os
import resource
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, run, until
from harness.drmaa1 import ALL, HELD, QUEUED, RELEASE, RUNNING, TERMINATE, Code, refusal
from harness.pilots import children, in_pilot, one_pool, parent, pilots, sh

pytestmark = pytest.mark.usefixtures("slurm")

WHERE = 'echo "$SLURMD_NODENAME $SLURM_JOB_ID [$CUDA_VISIBLE_DEVICES]" >"$DRMAA_POOL_JOB_ID"'


def test_each_job_lands_where_it_may(connect, slurm, pool):
    conf = """pilot_pools: {
        plain: {options: "-c 2", idle_time: 1},
        gpus: {options: "-p gpu -c 3 --gres=gpu:2", idle_time: 1},
        tagged: {options: "-c 1 -w n1", idle_time: 1, capabilities: "licensed", probe: "echo on-$SLURMD_NODENAME"},
    }"""
    session = connect("pilot", conf)

    def placements(*natives):
        jobs = [sh(session, WHERE, native) for native in natives]
        assert all(map(in_pilot, jobs)) and [session.wait(job).end for job in jobs] == [0] * len(jobs)
        return [pool.lines(job)[0].split() for job in jobs]

    (plain,) = placements("")
    assert slurm.record(plain[1])["Partition"] == "main"
    vector, gpu, tagged, either = placements("-C avx512", "--gres=gpu:1", "-C licensed&on-n1", "-C (new&gpu)|nothing")
    assert [place[0] for place in (vector, gpu, tagged, either)] == ["n3", "n4", "n1", "n4"]
    assert gpu[2] in ("[0]", "[1]") and either[2] == "[]"
    until(lambda: not slurm.queue())


def test_gpu_jobs_see_only_their_own_devices(connect, pool):
    session = connect("pilot", one_pool("-p gpu -c 4 --gres=gpu:2"))
    first, second, both, none = (sh(session, f"{WHERE}; {pool.gate()}", n) for n in ("-G 1", "-G 1", "-G 2", ""))
    seen = [until(lambda job=job: pool.lines(job))[0].split()[2] for job in (first, second, none)]
    assert seen == ["[0]", "[1]", "[]"]
    assert pool.reason("pilot", both) == "waiting for 1 CPU, 2 GPUs to be free in a pilot"
    Path("open").touch()
    assert session.wait(both).end == 0 and pool.lines(both)[0].endswith("[0,1]")


@pytest.mark.unprivileged
def test_no_configuration_is_needed(connect, slurm, pool):
    session = connect("pilot")
    jobs = [sh(session, f"{WHERE}; id -u >user", native) for native in ("-C avx512", "--mem=1500 -c 2 -t 10 -p main")]
    assert all(map(in_pilot, jobs)) and [session.wait(job).end for job in jobs] == [0, 0]
    assert pool.lines(jobs[0])[0].startswith("n3 ") and pool.number("user") == os.getuid() != 0
    assert slurm.record(pool.lines(jobs[1])[0].split()[1])["MinMemoryNode"] == "3000M"


def test_what_no_pool_can_run_goes_to_slurm(connect, slurm):
    session = connect("pilot")
    natives = ["-N 2", "-p short -t 30", "--gres=gpu:1", "-L solver", "--exclusive"]
    jobs = [sh(session, "exit 4", native, **HELD) for native in natives]
    pooled, after = sh(session, "exit 5", **HELD), sh(session, "exit 6", f"-d afterany:{jobs[0]}")
    assert sorted(slurm.queue()) == sorted([*jobs, after]) and in_pilot(pooled)
    error = refusal(sh, session, "true", f"-N 2 -d afterok:{pooled}")
    assert error.code == Code.DENIED and "several nodes" in error.text
    impossible = {"-p nowhere": "partition", "-C warp": "would have warp", "-c 64": "64 CPUs", "-t 9-0": "too long"}
    for native, cause in impossible.items():
        assert cause in refusal(sh, session, "true", native).text
    session.control(jobs.pop(), TERMINATE)
    session.control(ALL, RELEASE)
    assert [session.wait(job).end for job in [*jobs, pooled, after]] == [4] * 4 + [5, 6]


def test_a_full_pool_makes_way_for_a_job_that_its_pilot_does_not_suit(connect, pool):
    session = connect("pilot", one_pool(more="idle_time: 600"))
    jobs = [sh(session, WHERE, native) for native in ("-C old", "-C avx512", "-C old")]
    assert [session.wait(job).end for job in jobs] == [0] * 3
    assert [pool.lines(job)[0].split()[0] in ("n1", "n2") for job in jobs] == [True, False, True]


def test_a_pilot_is_requested_only_while_work_waits(connect, slurm, pool):
    slurm.run("sbatch", "-w", "n1", "--exclusive", "-o", "/dev/null", "--wrap=sleep 600")
    until(lambda: slurm.queue("-t", "running"))
    session = connect("pilot", "pilot_pools: {busy: {options: '-w n1 -c 2', idle_time: 1}}")
    jobs = [sh(session, "true") for _ in range(3)] + [sh(session, "true", **HELD) for _ in range(9)]
    until(lambda: len(pilots(slurm)) == 2 and "in Slurm's queue" in pool.reason("pilot", jobs[0]))
    until(lambda: pool.drmaa("pilot", "status").stdout.count("pending, pool busy") == 2)
    session.control(ALL, TERMINATE)
    until(lambda: not pilots(slurm))


def test_failing_requests_back_off_and_say_why(connect, pool):
    session = connect("pilot", one_pool(more="probe: 'date +%s.%N >>$HOME/tries; echo no licence >&2; false'"))
    job = sh(session, "true")
    until(lambda: "no licence" in pool.reason("pilot", job))
    assert session.wait(job).end == "aborted"
    assert "5 failed requests in pool only" in pool.reason("pilot", job)
    times = [float(line) for line in pool.lines(Path.home() / "tries")]
    assert len(times) == 5 and times[4] - times[3] >= 4


def test_mistakes_in_a_pool_are_errors(connect):
    assert "max_pilots" in refusal(connect, "pilot", "pilot_pools: {a: {pilots: 1}}").text
    assert "inside a Slurm allocation" in refusal(connect, "pilot:here", "").text
    assert "pilot pool only" in refusal(connect("pilot", one_pool("-p nowhere")).run, "/bin/true").text


def test_pilots_cancelled_amid_2000_jobs(connect, slurm, pool):
    session, before = connect("pilot", "pilot_pools: {small: {options: '-c 3', max_pilots: 2}}"), slurm.requests()
    # Jobs stop at two gates, so that each cancellation finds some running and others waiting.
    script = f'echo $DRMAA_POOL_JOB_ID >>starts; [ -z "$1" ] || {{ trap "exit 0" TERM; {pool.gate("$1")}; }}'
    gates = {600: "first", 601: "first", 1400: "second", 1401: "second"}
    natives = ["--requeue", ""]
    jobs = [
        session.run("/bin/sh", "-c", script, "-", gates.get(n, ""), native_specification=natives[n % 2])
        for n in range(2000)
    ]
    for position in (600, 1400):
        until(lambda position=position: set(jobs[position : position + 2]) <= set(pool.lines("starts")))
        slurm.run("scancel", "--name=drmaa-pilot")
        until(lambda position=position: pool.lines("starts").count(jobs[position]) == 2)
        Path(gates[position]).touch()
    ends = [session.wait(job).end for job in jobs]
    requests, starts = slurm.requests() - before, Counter(pool.lines("starts"))
    assert ends[::2] == [0] * 1000 and all(1 <= starts[job] <= 3 for job in jobs[::2])
    failed = [job for job, end in zip(jobs, ends, strict=True) if end != 0]
    assert {jobs[601], jobs[1401]} <= set(failed) and len(failed) <= 2 * 6
    assert all(starts[job] == 1 or job in failed and not starts[job] for job in jobs[1::2])
    assert "was cancelled while the job ran" in pool.reason("pilot", jobs[601])
    assert requests < 100
    session.close()
    until(lambda: not slurm.queue())


def test_a_job_is_run_again_only_so_often(connect, pool):
    session = connect("pilot", one_pool())
    job = sh(session, 'echo "run $SLURM_RESTART_COUNT" >>runs; scancel $SLURM_JOB_ID; sleep 600', "--requeue")
    assert session.wait(job).end in ("SIGTERM", "aborted")
    assert pool.lines("runs") == ["run ", "run 1", "run 2", "run 3"]
    assert "after 3 restarts" in pool.reason("pilot", job)


def test_a_silent_pilot_is_given_up(connect, slurm, pool):
    session = connect("pilot", one_pool("-c 3", "lost_after: 4"))
    plain = sh(session, "echo $PPID >worker; echo $SLURM_JOB_ID >pilot; sleep 600")
    again = sh(session, 'echo 1 >started; [ "$SLURM_RESTART_COUNT" ] || sleep 600', "--requeue")
    unstarted = sh(session, "true", "--begin=now+4")
    pool.number("started")
    os.kill(pool.number("worker"), signal.SIGSTOP)
    assert [session.wait(job).end for job in (plain, again, unstarted)] == ["aborted", 0, 0]
    assert "went silent" in pool.reason("pilot", plain)
    until(lambda: str(pool.number("pilot")) not in slurm.queue())


def test_no_allocation_outlives_the_dispatcher(connect, slurm, pool):
    session = connect("pilot", "pilot_pools: {a: {options: '-w n1 -c 4', max_pilots: 2, idle_time: 600}}")
    running, again = (
        sh(session, "sleep 600", "-c 3"),
        sh(session, '[ "$SLURM_RESTART_COUNT" ] || sleep 600', "--requeue"),
    )
    waiting = sh(session, "exit 3", "-c 4")
    until(lambda: session.state(again) == RUNNING and pilots(slurm, "-t", "pending"))
    assert session.state(waiting) == QUEUED
    session.close()
    os.kill(pool.dispatcher(), signal.SIGKILL)
    until(lambda: not slurm.queue())
    session = connect("pilot")
    assert [session.wait(job).end for job in (running, again, waiting)] == ["aborted", 0, 3]


def test_no_allocation_idles_after_the_client_is_killed(connect, slurm, pool):
    if (client := os.fork()) == 0:
        try:
            sh(connect("pilot", one_pool(more="idle_time: 600")), "sleep 1; echo 1 >finished")
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(client, 0)
    pool.number("finished")
    until(lambda: not slurm.queue() and not pool.dispatcher())


def test_srun_works_inside_a_job(connect, pool):
    session = connect("pilot")
    job = sh(session, "srun printenv SLURM_PROCID | sort >ranks", "-n 2")
    assert in_pilot(job) and session.wait(job, 60).end == 0
    assert pool.lines("ranks") == ["0", "1"]


def test_here_uses_the_nodes_of_the_allocation(built, slurm, pool):
    client = f"""
import sys
sys.path.insert(0, {str(ROOT / "tests")!r})
from harness.drmaa1 import Session
session = Session({str(built / "libdrmaa.so")!r}, "pilot:here")
for native in ["-C avx512", "-C old -c 2 --mem=150", "-N 2 -H"]:
    job = session.run("/bin/sh", "-c", {WHERE!r}, native_specification=native)
    print(job, "held" if "-H" in native else session.wait(job).end, flush=True)
"""
    Path("client.py").write_text(client)
    options = ["--parsable", "-w", "n2,n3", "--ntasks-per-node=2", "-t", "10", "-o", "out", "-e", "err"]
    allocation = run("sbatch", *options, f"--wrap={sys.executable} -B client.py").strip()
    until(lambda: allocation not in slurm.queue())
    (vector, first), (old, second), (wide, _) = (line.split() for line in pool.lines("out") or pool.lines("err"))
    assert [first, second] == ["0", "0"] and slurm.queue() == [wide]
    assert [pool.lines(job)[0].split()[:2] for job in (vector, old)] == [["n3", allocation], ["n2", allocation]]


@pytest.mark.parametrize("end", ["reached its time limit", "was cancelled", "was preempted"])
def test_a_job_that_slurm_signals_before_its_worker_is_no_success(built, connect, new_slurm, pool, monkeypatch, end):
    """proctrack/linuxproc signals the worker last, and passes over a process named slurmstepd altogether."""
    monkeypatch.setenv("DRMAA_EXECUTABLE", shutil.copy(built / "drmaa", os.path.abspath("slurmstepd")))
    if end == "was preempted":
        new_slurm(
            "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nPartitionName=urgent Nodes=n1 PriorityTier=9"
        )
    session = connect("pilot", one_pool("-w n1 -c 1 -t 10"))
    job = sh(session, "trap 'exit 0' TERM; echo $$ >job; echo $SLURM_JOB_ID >pilot; sleep 600 & wait")
    waiting = sh(session, "true", "-t 5")
    pilot, process, (srun,) = str(pool.number("pilot")), pool.number("job"), children(pool.dispatcher())
    command = {
        "reached its time limit": ["scontrol", "update", f"JobId={pilot}", "EndTime=now"],
        "was cancelled": ["scancel", "--signal=TERM", pilot],
        "was preempted": ["sbatch", "-p", "urgent", "--exclusive", "-o", "/dev/null", "--wrap=true"],
    }[end]
    # Nothing answers Slurm's notice until the worker has stopped holding the report back.
    os.kill(srun, signal.SIGSTOP)
    try:
        run(*command)
        until(lambda: not pool.state_of(process))
        time.sleep(0.5)
    finally:
        os.kill(srun, signal.SIGCONT)
    assert [session.wait(each).end for each in (job, waiting)] == ["SIGTERM", 0]
    assert end in pool.reason("pilot", job)


def test_limits_that_the_site_keeps_back_do_not_reach_jobs(connect, new_slurm, pool):
    new_slurm("PropagateResourceLimitsExcept=NOFILE")
    session, limits = connect("pilot"), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (777, limits[1]))
    try:
        job = sh(session, "ulimit -n >limit")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert in_pilot(job) and session.wait(job).end == 0 and pool.number("limit") != 777


def test_a_pilot_finishes_its_jobs_and_releases_itself_when_the_dispatchers_machine_stands_still(connect, slurm, pool):
    session = connect("pilot", one_pool(more="lost_after: 2"))
    job = sh(session, "echo 1 >started; sleep 7; exit 3")
    pool.number("started")
    pid = pool.dispatcher()
    frozen = [pid, *children(pid)]
    try:
        for each in frozen:
            os.kill(each, signal.SIGSTOP)
        until(lambda: not pilots(slurm, "-t", "running"))
    finally:
        for each in frozen:
            os.kill(each, signal.SIGCONT)
    assert session.wait(job).end == 3


def test_a_suspended_pilots_jobs_resume(connect, slurm, pool):
    session = connect("pilot", one_pool(more="lost_after: 2"))
    job = sh(session, f"echo $SLURM_JOB_ID >pilot; {pool.gate()}; exit 3")
    pilot = str(pool.number("pilot"))
    slurm.run("scontrol", "suspend", pilot)
    until(lambda: "suspended by Slurm" in pool.drmaa("pilot", "status").stdout)
    time.sleep(5)
    Path("open").touch()
    slurm.run("scontrol", "resume", pilot)
    assert session.wait(job).end == 3


def test_relative_paths_hold_for_the_dispatcher(built, connect, slurm, monkeypatch):
    Path("drmaa").symlink_to(built / "drmaa")
    monkeypatch.setenv("DRMAA_EXECUTABLE", "./drmaa")
    monkeypatch.setenv("SLURM_CONF", os.path.relpath(slurm.conf))
    session = connect("pilot")
    job = session.run("/bin/true")
    assert in_pilot(job) and session.wait(job).end == 0


def test_pilots_that_cannot_start_hold_up_no_other_job(connect, slurm):
    slurm.run("sbatch", "-w", "n3", "--exclusive", "-o", "/dev/null", "--wrap=sleep 600")
    until(lambda: slurm.queue("-t", "running"))
    session = connect("pilot", "pilot_pools: {two: {options: '-c 2', max_pilots: 2}}")
    stuck = [sh(session, "true", "-C avx512") for _ in range(5)]
    until(lambda: len(pilots(slurm, "-t", "pending")) == 2)
    assert session.wait(sh(session, "true"), 60).end == 0
    assert session.state(stuck[0]) == QUEUED


def test_a_job_says_when_max_pilots_holds_it_up(connect, slurm, pool):
    slurm.run("sbatch", "-w", "n3", "--exclusive", "-o", "/dev/null", "--wrap=sleep 600")
    until(lambda: slurm.queue("-t", "running"))
    session = connect("pilot", one_pool())
    first = sh(session, "true", "-C avx512")
    until(lambda: "in Slurm's queue" in pool.reason("pilot", first))
    assert "pool only has its max_pilots" in pool.reason("pilot", sh(session, "true"))


def test_a_pilot_that_ends_in_an_outage_is_released_after_it(connect, new_slurm, pool):
    cluster = new_slurm("MessageTimeout=2")
    session = connect("pilot", one_pool(more="idle_time: 0"))
    job = sh(session, f"echo $PPID >worker; {pool.gate()}")
    stepd = parent(parent(pool.number("worker")))
    (srun,) = children(pool.dispatcher())
    with cluster.controller_down():
        Path("open").touch()
        assert session.wait(job).end == 0
        until(lambda: not pool.state_of(srun))
    until(lambda: not pilots(cluster, "-t", "running"))
    # It would wait a minute before it told the controller again, and keep the cluster from stopping.
    if pool.state_of(stepd):
        os.kill(stepd, signal.SIGKILL)


def test_the_workers_channel_is_no_stream_of_a_job(connect):
    session = connect("pilot")
    assert session.wait(session.run("/bin/cat", input_path=":/dev/stdin"), 60).end == 0
    for stream in ("/dev/stdout", "/dev/stderr"):
        assert session.wait(session.run("/bin/echo", "*** STEP 1.0", output_path=f":{stream}"), 60).end == 0


def test_a_dispatcher_outlives_the_local_job_that_started_it(connect, pool):
    script = f"{pool.command} --contact pilot run --detach -- sh -c 'echo 1 >started; {pool.gate()}' >id"
    outer = pool.drmaa("local", "run", "--", "sh", "-c", f"{script}; {pool.gate('started')}")
    assert outer.returncode == 0, outer.stderr
    Path("open").touch()
    assert connect("pilot").wait(str(pool.number("id"))).end == 0


def test_a_pilot_stays_while_its_jobs_end_one_by_one_with_none_to_follow(connect, new_slurm):
    cluster = new_slurm()
    with cluster.controller_down():
        cluster.conf.write_text(cluster.conf.read_text().replace("CoresPerSocket=4", "CoresPerSocket=16"))
    cluster.run("scontrol", "reconfigure")
    session = connect("pilot", one_pool("-c 16", "lost_after: 4"))
    jobs = [session.run("sleep", str(0.7 * count)) for count in range(1, 17)]
    assert all(map(in_pilot, jobs)) and [session.wait(job).end for job in jobs] == [0] * 16


@pytest.mark.parametrize("victim", ["worker", "its parent"])
def test_a_job_starts_again_only_when_a_killed_workers_processes_are_gone(slurm, connect, pool, victim):
    script = """exec 9>>runs; flock -n 9 || echo overlap >&9; echo start >&9
        [ "$SLURM_RESTART_COUNT" ] || { setsid sleep 600 & echo $PPID >worker; wait; }"""
    session = connect("pilot")
    job, worker = sh(session, script, "--requeue"), pool.number("worker")
    os.kill(worker if victim == "worker" else parent(worker), signal.SIGKILL)
    assert session.wait(job).end == 0 and pool.lines("runs") == ["start"] * 2


def test_a_pool_that_ended_with_its_batch_job_leaves_no_job_open(slurm, connect, pool):
    script = f"{pool.command} --contact pilot run --detach --hold true >id"
    run("sbatch", "--wait", "--wrap", script)
    [job] = pool.lines("id")
    until(lambda: pool.drmaa("pilot", "status", "--json", job).stdout)
    assert connect("pilot").wait(job).usage["outcome"] == "lost"
