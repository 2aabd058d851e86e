"""What a job finds when it starts, on every backend that runs it."""

import os
import resource
from pathlib import Path

import pytest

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
        streams = {
            "input_path": f":{name}",
            "output_path": f"host:$drmaa_wd_ph$/{name}.out",
            "error_path": f":{name}.err",
        }
        jobs[name] = session.run("/bin/sh", "-c", "cat; pwd >&2", wd=name, job_name=name, **streams)
    for name, job in jobs.items():
        assert session.wait(job).end == 0, name
        assert Path(name, f"{name}.out").read_text() == "fed\n"
        assert Path(name, f"{name}.err").read_bytes() == os.fsencode(os.path.abspath(name)) + b"\n"


def test_programs_and_shell_text(backend, connect):
    session = connect(backend.contact)
    Path("my program").write_text('echo "[$1]"\n')
    Path("my program").chmod(0o755)
    jobs = {
        "[a b]\n": session.run(os.path.abspath("my program"), "a b", output_path=":0"),
        "X $Y\n": session.run("echo $Y | tr x X | tr '\\n' ' '; echo", "$Y", v_env=["Y=x"], output_path=":1"),
        "evaluated\n": session.run("eval", "echo evaluated", output_path=":2"),
        f"{Path.home()}\n": session.run("echo", "$drmaa_hd_ph$", output_path=":3"),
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
    assert Path("out").read_text().split() == ["0027", "777", str(os.getuid())]
