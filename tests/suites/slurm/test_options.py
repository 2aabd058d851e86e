"""Native specifications, categories and attributes, as they end up in Slurm's record."""

import shlex
import time

from harness.drmaa1 import HELD, TERMINATE, USER_HOLD, Code, refusal

OWN_FIELDS = {
    "JobId",
    "SubmitTime",
    "EligibleTime",
    "LastSchedEval",
    "AllocNode:Sid",
    "SLUID",
    "OriginalSLUID",
    "StdErr",
    "Command",
}


def test_options_mean_what_sbatch_means(slurm, connect, contact):
    session = connect(contact)
    for options in (
        "-p short -N 1 -n 2 -c 2",
        "--mem=2G",
        "--mem-per-cpu 250M",
        "--time=1-02:00:00",
        "-t 90",
        "-t 0:00:30",
        "-pshort",
        "--part=short",
        "--gres=gpu:1",
        "--gpus=1",
        "--gpus-per-node=2 --cpus-per-gpu=1",
        "--nice",
        "--nice=5",
        "-t UNLIMITED",
        "-N 3 -n 2",
        "-w n[1-2]",
        "--comment=a=b",
        "-C 'old|new'",
        "--exclusive=user",
        "--mail-type=ALL",
        "--ntasks-per-node=2 --nodes=1-2",
        "-N 2 -c 2",
        "--mem=0",
    ):
        plain = slurm.run(
            "sbatch", "--parsable", "-H", "-J", "x", "-o", "/dev/null", *shlex.split(options), "--wrap=true"
        )
        ours = session.run("/bin/true", job_name="x", native_specification=options, **HELD)
        theirs, ours = (
            {k: v for k, v in slurm.record(job.strip()).items() if k not in OWN_FIELDS} for job in (plain, ours)
        )
        assert ours == theirs, options


def test_attributes_and_the_spellings_of_slurm_drmaa(slurm, connect, contact):
    session = connect(contact, conf="job_categories: {default: '--comment=default', big: '--mem=1G -J big -c 2'}")
    for attributes, fields in (
        (
            {"native_specification": "--time=48:00 --job_name=old --share"},
            {"TimeLimit": "2-00:00:00", "JobName": "old"},
        ),
        (
            {"native_specification": "--time_limit=1:30 --mem=500 --mem-per-cpu=200"},
            {"TimeLimit": "01:30:00", "MinMemoryNode": "500M"},
        ),
        ({"native_specification": "--gres=gres:gpu:1"}, {"Comment": "default"}),
        ({"wct_hlimit": "1:30"}, {"TimeLimit": "01:30:00"}),
        ({"wct_hlimit": "9000", "duration_hlimit": "1:30"}, {"TimeLimit": "00:02:00"}),
        ({"job_category": "big", "job_name": "mine"}, {"JobName": "big", "Comment": None, "CPUs/Task": "2"}),
        ({"job_category": "big", "native_specification": "--mem=200"}, {"MinMemoryNode": "200M"}),
        (
            {"v_email": ["a@example.org", "b@example.org"]},
            {"MailUser": "a@example.org,b@example.org", "MailType": "BEGIN,END,FAIL"},
        ),
        (
            {"v_email": ["a@example.org"], "block_email": "1", "native_specification": "--mail-type=ALL"},
            {"MailType": None},
        ),
        ({"deadline_time": "2098-01-02T03:04:05"}, {"Deadline": "2098-01-02T03:04:05"}),
    ):
        record = slurm.record(session.run("/bin/true", **HELD, **attributes))
        assert {key: record.get(key) for key in fields} == fields, attributes


def test_a_deadline_shortens_a_longer_time_limit(slurm, connect, contact):
    session = connect(contact)
    job = session.run("/bin/true", wct_hlimit="10:00:00", deadline_time=str(int(time.time()) + 600))
    assert session.wait(job).end == 0
    assert slurm.record(job)["TimeLimit"] <= "00:10:00"


def test_refusals_name_the_cause_and_leave_no_job(slurm, connect, contact):
    session = connect(contact)
    for options, code, cause in (
        ("--no-such-thing", Code.INVALID_VALUE, "no-such-thing"),
        ("--mem=lots", Code.INVALID_VALUE, "--mem"),
        ("--mail-type=bogus", Code.INVALID_VALUE, "mail-type"),
        ("-M elsewhere", Code.DENIED, "slurmdbd"),
        ("-V", Code.INVALID_VALUE, "-V looks like Grid Engine's"),
        ("--wrap=true", Code.INVALID_VALUE, "--wrap"),
        ("-p nowhere", Code.DENIED, "partition"),
        ("-C quantum", Code.DENIED, "feature"),
        ("--mem=900G", Code.DENIED, "Memory"),
    ):
        error = refusal(session.run, "/bin/true", native_specification=options)
        assert (error.code, cause in error.text) == (code, True), error
    assert refusal(session.bulk, session.template("/bin/true"), 1, 200_000).code == Code.DENIED
    assert not slurm.queue()


def test_the_callers_slurm_variables_change_nothing(slurm, connect, contact, monkeypatch):
    for name, value in {
        "SBATCH_PARTITION": "gpu",
        "SBATCH_WAIT": "1",
        "SBATCH_ARRAY_INX": "1-3",
        "SBATCH_EXPORT": "NONE",
        "SQUEUE_PARTITION": "gpu",
        "SQUEUE_STATES": "R",
        "SQUEUE_FORMAT2": "name",
        "SCANCEL_INTERACTIVE": "1",
        "SCANCEL_STATE": "RUNNING",
        "SLURM_CLUSTERS": "x",
        "SLURM_TIME_FORMAT": "relative",
        "SLURM_BITSTR_LEN": "2",
        "SLURM_EXIT_ERROR": "0",
        "SLURM_HOSTFILE": "/none",
        "SLURM_JOB_ID": "1",
    }.items():
        monkeypatch.setenv(name, value)
    session = connect(contact)
    result = session.wait(session.run("/bin/sh", "-c", 'test "$SBATCH_PARTITION $SLURM_CLUSTERS" = "gpu x" && exit 5'))
    assert (result.end, result.usage["queue"], result.usage["state"]) == (5, "main", "FAILED")
    assert result.usage["start_time"].isdigit()
    tasks = session.bulk(session.template("/bin/true", **HELD), 1, 60, 2)
    session.control(tasks[3], TERMINATE)
    assert [session.state(task) for task in tasks].count(USER_HOLD) == 29
