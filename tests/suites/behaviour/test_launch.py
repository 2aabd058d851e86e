"""What a job finds when it starts, on every backend that runs it."""

import os
import re
import resource
from pathlib import Path

import pytest

from harness.drmaa1 import ALL, HELD, RELEASE, Code, refusal

pytestmark = pytest.mark.processes

AWKWARD = [
    "it's",
    'a "b"',
    "",
    "$(touch ran)",
    "'; touch ran; '",
    "a\nb",
    "c\r\n",
    "é日本",
    "\udcff",
    "*",
    "\\",
    "%j",
    "-x",
]


def nul_separated(path):
    return [os.fsdecode(word) for word in Path(path).read_bytes().split(b"\0")[:-1]]


def test_arguments_and_variables_stay_text(backend, connect, monkeypatch):
    session = connect(backend.contact)
    inherited = {"INHERITED": "yes", "REPLACED": "old", "SBATCH_PARTITION": "nowhere", "odd.name": "kept"}
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    given = {f"V{index}": word for index, word in enumerate(AWKWARD)} | {"REPLACED": "new", "odd-too": "x"}
    jobs = [
        session.run("/usr/bin/printf", r"%s\0", *AWKWARD, output_path=":arguments"),
        session.run(
            "printenv", "-0", *inherited | given, v_env=[f"{n}={v}" for n, v in given.items()], output_path=":variables"
        ),
    ]
    assert [session.wait(job).end for job in jobs] == [0, 0]
    assert nul_separated("arguments") == AWKWARD
    assert nul_separated("variables") == list((inherited | given).values())
    assert not Path("ran").exists()


def test_paths_stay_text(backend, connect):
    session, jobs = connect(backend.contact), {}
    for name in ["my dir", "100%j %%2", "back\\slash%j", "it's\n$(x)", "\udcffé"]:
        Path(name).mkdir()
        Path(name, name).write_text("fed\n")
        # In a file's own name a % starts a pattern, unless the path has a backslash.
        file = name if "\\" in name else name.replace("%", "%%")
        streams = {
            "input_path": f":{file}",
            "output_path": f"host:$drmaa_wd_ph$/{file}.out",
            "error_path": f":{file}.err",
        }
        jobs[name] = session.run("/bin/sh", "-c", "cat; pwd >&2", wd=name, job_name=name, **streams)
    for name, job in jobs.items():
        assert session.wait(job).end == 0, name
        assert Path(name, f"{name}.out").read_text() == "fed\n"
        assert Path(name, f"{name}.err").read_bytes() == os.fsencode(os.path.abspath(name)) + b"\n"


@pytest.mark.parametrize("exists_at_submission", [True, False])
def test_patterns_expand_in_a_files_name_alone(backend, connect, exists_at_submission):
    session, folder = connect(backend.contact), Path("in%j")
    if exists_at_submission:
        folder.mkdir()
    settings = {"wd": folder.name, "job_name": "fit", **HELD}
    paths = {"output_path": ":$drmaa_wd_ph$/log-%A_%3a", "error_path": ":%x.$drmaa_incr_ph$.100%"}
    tasks = session.bulk(session.template("/bin/sh", "-c", "echo $0", "$drmaa_incr_ph$", **paths, **settings), 1, 2)
    job = session.run("/bin/echo", "native", native_specification="-o %j.%u", **settings)
    folder.mkdir(exist_ok=True)
    session.control(ALL, RELEASE)
    assert [session.wait(each).end for each in (*tasks, job)] == [0, 0, 0]
    array, user = tasks[0].split("_")[0], backend.account().pw_name
    assert {file.name: file.read_text() for file in folder.iterdir()} == {
        f"log-{array}_001": "1\n",
        f"log-{array}_002": "2\n",
        "fit.1.100%": "",
        "fit.2.100%": "",
        f"{job}.{user}": "native\n",
    }


@pytest.mark.parametrize("option", ["--array=%1", "-a 2-6:2%1"])
def test_a_bulk_job_can_be_throttled(backend, connect, option):
    session = connect(backend.contact)
    template = session.template("mkdir alone && sleep 0.5 && rmdir alone", native_specification=option)
    assert [session.wait(task).end for task in session.bulk(template, 2, 7, 2)] == [0, 0, 0]


def test_a_throttle_must_name_the_calls_own_tasks(backend, connect):
    session = connect(backend.contact)
    template = session.template("/bin/true", native_specification="--array=1-3%2")
    assert refusal(session.bulk, template, 1, 4).code == refusal(session.submit, template).code == Code.CONFLICT
    assert refusal(session.run, "/bin/true", native_specification="--array=%x").code == Code.INVALID_VALUE
    assert session.wait(session.run("/bin/true", native_specification="--array=%2")).end == 0


def test_a_plain_job_is_told_that_it_has_one_task(backend, connect):
    session = connect(backend.contact)
    cases = {"": 1, "-c 2": 1, "-N 1": 1, "-n 2": 2}
    jobs = [session.run("exit $SLURM_NTASKS", native_specification=options) for options in cases]
    assert [session.wait(job).end for job in jobs] == list(cases.values())


def test_a_job_gets_no_size_or_index_from_the_callers_job(backend, connect, monkeypatch):
    session = connect(backend.contact)
    stale = ["SLURM_ARRAY_TASK_ID", "SLURM_MEM_PER_GPU", "SLURM_CPUS_PER_TASK", "SLURM_STEP_ID", "PMI_RANK"]
    stale += ["OMPI_COMM_WORLD_RANK"] + ["SRUN_DEBUG"] * backend.needs_slurm
    for name in ["DRMAA_JOB_ID", "PMIX_MCA_psec", *stale]:
        monkeypatch.setenv(name, "77")
    assert session.wait(session.run("/usr/bin/env", output_path=":out")).end == 0
    inherited = set(re.findall(r"^(\w+)=77$", Path("out").read_text(), re.M))
    assert inherited & {"PMIX_MCA_psec", *stale} == {"PMIX_MCA_psec"}


def test_programs_and_shell_text(backend, connect):
    session = connect(backend.contact)
    Path("my program").write_text('echo "[$1]"\n')
    Path("my program").chmod(0o755)
    jobs = {
        "[a b]\n": session.run(os.path.abspath("my program"), "a b", output_path=":0"),
        "X $Y\n": session.run("echo $Y | tr x X | tr '\\n' ' '; echo", "$Y", v_env=["Y=x"], output_path=":1"),
        "evaluated\n": session.run("eval", "echo evaluated", output_path=":2"),
        f"{backend.home()}\n": session.run("echo", "$drmaa_hd_ph$", output_path=":3"),
    }
    for index, (output, job) in enumerate(jobs.items()):
        assert (session.wait(job).end, Path(str(index)).read_text()) == (0, output)
    assert session.wait(session.run("true; exit 7")).end == 7


def test_where_streams_go(backend, connect):
    session = connect(backend.contact)
    cases = {
        "neither": ({"output_path": None}, ["out\nerr\n"]),
        "only stdout": ({"output_path": ":o"}, ["out\n"]),
        "only stderr": ({"output_path": None, "error_path": ":e"}, ["err\n"]),
        "joined": ({"output_path": ":o", "error_path": ":e", "join_files": "y"}, ["out\nerr\n"]),
        "one file": ({"output_path": ":o", "error_path": ":o"}, ["out\nerr\n"]),
        "directory": ({"output_path": ":$drmaa_wd_ph$", "error_path": ":$drmaa_wd_ph$"}, ["err\n", "out\n"]),
    }
    jobs = []
    for name, (attributes, _) in cases.items():
        Path(name).mkdir()
        jobs.append(session.run("/bin/sh", "-c", "echo out; echo err >&2", wd=name, **attributes))
    session.synchronize(jobs)
    for name, (_, contents) in cases.items():
        assert sorted(file.read_text() for file in Path(name).iterdir()) == contents, name


def test_the_index_reaches_each_task(backend, connect):
    session = connect(backend.contact)
    for index in (2, 5, 8):
        Path(f"dir{index}").mkdir()
    script = 'echo "$1 ${!DRMAA_INDEX_VAR} $PWD"'
    template = session.template(
        "/bin/bash", "-c", script, "-", "n$drmaa_incr_ph$", wd="dir$drmaa_incr_ph$", output_path=":out$drmaa_incr_ph$"
    )
    assert [session.wait(job).end for job in session.bulk(template, 2, 9, 3)] == [0, 0, 0]
    for index in (2, 5, 8):
        assert Path(f"dir{index}/out{index}").read_text() == f"n{index} {index} {os.getcwd()}/dir{index}\n"


def test_umask_and_limits_are_the_callers(backend, connect):
    session, limits, umask = connect(backend.contact), resource.getrlimit(resource.RLIMIT_NOFILE), os.umask(0o027)
    resource.setrlimit(resource.RLIMIT_NOFILE, (777, limits[1]))
    try:
        job = session.run("/bin/sh", "-c", "umask; ulimit -n; id -u", output_path=":out")
    finally:
        os.umask(umask)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert session.wait(job).end == 0
    umask, files, uid = Path("out").read_text().split()
    # A remote login has limits of its own.
    assert (umask, files == "777", int(uid)) == ("0027", not backend.remote_user, backend.account().pw_uid)
