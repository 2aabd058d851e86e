"""Pilots under a site's limits, privacy settings and filters."""

import os
import re
from pathlib import Path

import pytest

from harness import run, until
from harness.drmaa1 import ALL, HELD, QUEUED, RELEASE, TERMINATE, Code, refusal
from harness.pilots import IN_JOB, dispatchers, in_pilot, pilots, proxies, sh
from harness.users import ORDINARY, in_child

ROUTER = """
function slurm_job_submit(job)
    if job.time_limit > 45 and job.time_limit ~= slurm.NO_VAL then return slurm.ESLURM_INVALID_TIME_LIMIT end
    if job.partition == nil then job.partition = job.tres_per_node and "gpu" or "short" end
    return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""
PILOT = 'squeue -a -h -j $SLURM_JOB_ID -o "%a %q %P %l %C" >pilot'


def pilot_of(session, pool, native):
    """The account, QOS, partition, time limit and CPUs of the pilot that runs such a job."""
    job = sh(session, PILOT, native)
    assert in_pilot(job) and session.wait(job).end == 0, native
    return pool.lines("pilot")[0]


def test_default_pools_follow_the_job_and_fit_its_limits(new_slurm, connect, pool):
    cluster, user = new_slurm("AccountingStorageEnforce=limits,qos", accounting=True), ORDINARY.pw_name
    for words in (
        "qos brief MaxWall=20 MaxTRESPU=cpu=2",
        "qos single MaxJobsPU=1",
        "account lab",
        "account small GrpTRES=cpu=3",
        f"user {user} account=lab,small defaultaccount=lab qos=normal,brief,single",
    ):
        cluster.run("sacctmgr", "-i", "add", *words.split())
    cluster.run("sacctmgr", "-i", "modify", "user", user, "account=lab", "set", "MaxWall=60")
    until(lambda: "MaxWallPJ=60" in cluster.run("scontrol", "show", "assoc_mgr"))

    def as_user():
        session = connect("pilot")
        expected = {
            "-t 5": "lab normal main 1:00:00 4",
            "-A small -t 120": "small normal main 4:00:00 3",
            "--qos=brief": "lab brief main 20:00 2",
            "-p short": "lab normal short 30:00 4",
        }
        for native, pilot in expected.items():
            assert pilot_of(session, pool, native) == pilot
            session.close()
            until(lambda: not cluster.queue())
            session = connect("pilot")
        assert [refusal(sh, session, "true", native).code for native in ("-A other", "-q other")] == [Code.DENIED] * 2
        session.close()
        session = connect(IN_JOB)
        assert pilot_of(session, pool, "-q brief") == "lab brief main 20:00 1"
        job = sh(session, "exit 3", "-q single")
        assert not in_pilot(job) and session.wait(job).end == 3

    in_child(as_user, unprivileged=True)


def test_pilots_leave_room_for_the_dispatcher_and_its_successor(new_slurm, connect, pool):
    cluster, user = new_slurm("AccountingStorageEnforce=limits,qos", accounting=True), ORDINARY.pw_name
    for words in (
        "qos single MaxSubmitJobsPU=1",
        "account lab GrpTRES=mem=3000,cpu=3",
        f"user {user} account=lab qos=normal,single MaxTRES=cpu=2,mem=2000 MaxSubmitJobs=3",
    ):
        cluster.run("sacctmgr", "-i", "add", *words.split())
    until(lambda: "MaxSubmitJobs=3" in cluster.run("scontrol", "show", "assoc_mgr"))

    def as_user():
        session = connect(IN_JOB, "pilot_dispatcher: '-q single'")
        assert "needs a successor" in refusal(sh, session, "true").text
        session.close()
        session = connect(IN_JOB, "")
        jobs = [sh(session, f"touch started; {pool.gate()}", "-c 2 --mem=2000") for _ in range(10)]
        until(Path("started").exists)
        [first], [second], [_] = dispatchers(cluster, "running"), dispatchers(cluster, "pending"), pilots(cluster)
        # The successor has to wait for the first one's CPU, and keeps its place meanwhile.
        run("scontrol", "update", f"JobId={first}", "EndTime=now+22")
        run("scancel", "--batch", "--signal=URG", first)
        assert until(lambda: set(dispatchers(cluster, "running")) - {first}) == {second}
        Path("open").touch()
        assert all(map(in_pilot, jobs)) and {session.wait(job).end for job in jobs} == {0}

    in_child(as_user, unprivileged=True)


def test_a_pilot_shares_a_partitions_only_node_with_the_dispatcher(slurm, connect):
    session = connect(IN_JOB)
    jobs = [sh(session, "true", f"-p gpu --mem={megabytes}") for megabytes in (3900, 2000)]
    assert list(map(in_pilot, jobs)) == [False, True] and [session.wait(job).end for job in jobs] == [0, 0]


def reserve(cluster, words):
    cluster.run("scontrol", "create", "reservation", "Duration=600", *words.split())


@pytest.mark.parametrize("contact", ["pilot", IN_JOB])
def test_short_jobs_run_before_maintenance(new_slurm, connect, pool, contact):
    cluster = new_slurm("SchedulerParameters=batch_sched_delay=0,bf_interval=1")
    reserve(cluster, "StartTime=now+90minutes Users=nobody Flags=maint Nodes=ALL")
    session = connect(contact)
    job = sh(session, "scontrol -o show job >jobs", "-t 5")
    assert in_pilot(job) and session.wait(job).end == 0
    successors = [row for row in pool.lines("jobs") if "JobState=PENDING" in row]
    assert ["TimeMin=00:10:00" in row for row in successors] == [True] * (contact == IN_JOB)


def test_a_dispatcher_that_is_stuck_in_every_form_waits_in_the_best(new_slurm, connect, pool):
    cluster, session = new_slurm(), connect(IN_JOB)
    assert session.wait(sh(session, "true", "-p short")).end == 0
    session.close()
    until(lambda: not cluster.queue() and not proxies())
    cluster.run("scontrol", "update", "PartitionName=short", "State=DOWN")
    cluster.run("scontrol", "update", "NodeName=ALL", "State=DRAIN", "Reason=repair")
    pool.drmaa(IN_JOB, "run", "--detach", "touch", "ran")
    until(lambda: not proxies())
    assert cluster.run("squeue", "-h", "-o", "%P %l").split() == ["main", "1-00:00:00"]
    cluster.run("scontrol", "update", "NodeName=ALL", "State=RESUME")
    until(Path("ran").exists)


@pytest.mark.parametrize("nodes", ["n4", "ALL"])
def test_the_dispatcher_enters_a_reservation_only_if_it_must(new_slurm, connect, pool, nodes):
    reserve(new_slurm(), f"ReservationName=r StartTime=now Users=root Nodes={nodes}")
    session = connect(IN_JOB)
    job = sh(session, "squeue -h -t running -o '%.16j %v' | grep dispatcher >own", "--reservation=r")
    assert in_pilot(job) and session.wait(job).end == 0
    assert pool.lines("own")[0].split()[1] == ("r" if nodes == "ALL" else "(null)")


def test_a_partition_that_is_down_or_gone_holds_up_only_its_own_jobs(new_slurm, connect, pool):
    cluster = new_slurm()
    cluster.run("scontrol", "update", "PartitionName=short", "State=DOWN")
    session = connect(IN_JOB, "pilot_pools: {a: {options: '-p main', idle_time: 0}, b: '-p short'}")
    stuck, held = sh(session, "true", "-p short"), sh(session, "exit 4", "-p main", **HELD)
    assert session.wait(sh(session, "exit 3", "-p main")).end == 3 and session.state(stuck) == QUEUED
    session.control(stuck, TERMINATE)
    session.control(sh(session, "true", "-p short -t 1", **HELD), TERMINATE)
    session.close()
    until(lambda: not cluster.queue())
    cluster.run("scontrol", "delete", "PartitionName=short")
    session = connect(IN_JOB)
    session.control(held, RELEASE)
    assert session.wait(held).end == 4


@pytest.mark.parametrize("hidden", ["nodes", "partitions"])
def test_private_data_hides_nothing_that_pilots_need(new_slurm, connect, pool, hidden):
    cluster = new_slurm(f"PrivateData={hidden}")

    def as_user():
        for contact in ("pilot", IN_JOB):
            session = connect(contact)
            assert session.wait(sh(session, "test $SLURMD_NODENAME = n3", "-C avx512")).end == 0
            partitions = [pilot_of(session, pool, native).split()[2] for native in ("-p short -t 5", "-p short", "")]
            assert partitions == ["short", "short", "main"]
            session.close()
            until(lambda: not cluster.queue())

    in_child(as_user, unprivileged=True)


def test_a_filter_routes_pilots_as_it_would_their_jobs(new_slurm, connect, pool):
    Path("etc").mkdir()
    Path("etc/job_submit.lua").write_text(ROUTER)
    new_slurm("JobSubmitPlugins=lua\nPartitionName=first Nodes=n1 Default=YES", files="etc")
    session = connect("pilot")
    assert pilot_of(session, pool, "-t 5").split()[2:4] == ["short", "30:00"]
    assert session.wait(sh(session, "test $SLURMD_NODENAME = n4", "--gres=gpu:1")).end == 0


def test_a_pilot_that_can_never_start_says_why_and_blocks_nothing(slurm, connect, pool):
    conf = "pilot_pools: {a: {options: '-p short -c 1 -t 20', max_pilots: 1}}"
    session = connect("pilot", conf)
    assert session.wait(sh(session, "true", "-C old")).end == 0
    slurm.run("scontrol", "update", "PartitionName=short", "MaxTime=10")
    try:
        slurm.cancel_all()
        job = sh(session, "true")
        assert session.wait(job).end == "aborted" and "(PartitionTimeLimit)" in pool.reason("pilot", job)
        until(lambda: not slurm.queue())
    finally:
        slurm.run("scontrol", "update", "PartitionName=short", "MaxTime=30")


def test_a_pilot_whose_node_is_out_of_service_holds_up_only_its_own_jobs(new_slurm, connect, pool):
    cluster = new_slurm()
    cluster.run("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=repair")
    session = connect("pilot", "pilot_pools: {a: {max_pilots: 1}}")
    stuck = sh(session, "true", "-C avx512")
    until(lambda: "(ReqNodeNotAvail" in pool.reason("pilot", stuck) or "DRAINED" in pool.reason("pilot", stuck))
    reason = pool.reason("pilot", stuck).split("(", 1)[1][:15]
    for command in ("status", "doctor"):
        assert f"pending, pool a ({reason}" in " ".join(pool.drmaa("pilot", command).stdout.split())
    assert session.wait(sh(session, "true")).end == 0
    assert session.state(stuck) == QUEUED and len(pilots(cluster, "-t", "pending")) == 1


def test_a_job_that_goes_to_slurm_says_so_once(slurm, connect, capfd):
    session = connect("pilot")
    jobs = [sh(session, "true", native, **HELD) for native in ("", "-N 2", "-N 2", "-L solver")]
    assert list(map(in_pilot, jobs)) == [True, False, False, False]
    notice = "drmaa: a job went to Slurm as an ordinary job, since no pilot can run it (it needs several nodes)\n"
    assert capfd.readouterr().err == notice
    session.control(ALL, TERMINATE)


def test_a_poll_that_passes_over_slurm_does_not_count_as_fresh(slurm, connect):
    session = connect("pilot", "cache_job_state: 0")
    job = sh(session, "true", "-N 2 --begin=now+1hour")
    for command, state in [("hold", 0x11), ("release", QUEUED)] * 3:
        slurm.run("scontrol", command, job)
        assert session.state(job) == state


def test_clusters_that_share_a_home_have_their_own_dispatchers(new_slurm, pool, monkeypatch):
    clusters = [new_slurm("SlurmctldParameters=enable_configless") for _ in range(2)]
    monkeypatch.delenv("SLURM_CONF")
    # Until it has its configuration, a command of Slurm's looks for MUNGE in the usual place.
    script = 'mount -t tmpfs none /run && mkdir /run/munge && ln -s "$0" /run/munge/munge.socket.2 && exec "$@"'
    for cluster in clusters:
        env = os.environ | {"SLURM_CONF_SERVER": f"127.0.0.1:{cluster.port}"}
        [munge] = re.findall(r"AuthInfo=socket=(\S+)", cluster.conf.read_text())
        submit = [pool.command, "--contact", "pilot", "run", "--detach", "sleep", "600"]
        run("unshare", "--mount", "sh", "-c", script, munge, *submit, env=env)
        until(lambda cluster=cluster: pilots(cluster, "-t", "all"))
