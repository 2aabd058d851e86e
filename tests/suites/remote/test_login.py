"""Logging in: how often, what may be in the way, and what a failure says."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import run, until
from harness.command import drmaa, succeed
from harness.drmaa1 import ALL, HELD, RELEASE, TERMINATE, USER_HOLD, Code, Error, refusal
from harness.sshd import children, name_of
from harness.users import ORDINARY, in_child

PR_SET_CHILD_SUBREAPER = 36
AWKWARD = ["it's", '"', "$(touch ran)", "`touch ran`", "!!", "a\nb", "\\", "\\x41 \\c", "*", "\x01\x7f\udcffé", ""]
NOISE = "echo 12345; echo 'sbatch: error: Batch job submission failed: noise'; printf 'no line break\\0'"


def problems():
    return [problem["text"] for problem in json.loads(drmaa("doctor", "--json").stdout)["problems"]]


def test_one_login_serves_many_threads_and_ends_with_the_session(node, connect):
    session = connect()
    with ThreadPoolExecutor(16) as threads:
        jobs = list(threads.map(lambda code: session.run(f"exit {code}"), range(24)))
        assert [result.end for result in threads.map(session.wait, jobs)] == list(range(24))
    assert node.connections() == 1
    session.close()
    until(lambda: not node.processes())


def test_a_slow_command_holds_up_no_other(node, connect):
    node.wrap("sbatch", 'case "$*" in *slow*) echo >>sent; until [ -e go ]; do sleep 0.05; done; esac; real "$@"')
    session = connect()
    with ThreadPoolExecutor(10) as threads:
        slow = [threads.submit(session.run, "true", job_name="slow")]
        until(Path("sent").exists)
        assert session.wait(session.run("exit 3")).end == 3
        unwanted = session.run("true", **HELD)
        slow += [threads.submit(session.run, "true", job_name="slow") for _ in range(9)]
        until(lambda: len(Path("sent").read_text()) >= 6)
        session.control(unwanted, TERMINATE)
        assert session.wait(unwanted).end == "aborted" and len(Path("sent").read_text()) == 6
        Path("go").touch()
        assert [session.wait(job.result()).end for job in slow] == [0] * 10


@pytest.mark.parametrize("shell", ["/usr/bin/tcsh", "/bin/bash"])
def test_text_stays_text_whatever_the_shell_and_its_profile_do(new_login_node, connect, slurm, shell):
    node = new_login_node(shell=shell)
    (node.home / ".cshrc").write_text(f'{NOISE}\nsetenv FROM_RC yes\necho "Go on? "\nset answer = $<\n')
    (node.home / ".bashrc").write_text(f"{NOISE}; {NOISE} >&2\nexport FROM_RC=yes\nread -p 'Go on? '\n")
    (node.home / ".profile").write_text(
        f"{NOISE}; {NOISE} >&2; cat; exec 9>/dev/null; ulimit -S -n 555\n"
        "export FROM_PROFILE=$'a\\nb' LC_ALL=C.UTF-8 SBATCH_PARTITION=nowhere SQUEUE_USERS=root SHELLOPTS\n"
        "declare -rx TMOUT=1; read() { exit; }; module() { echo loaded; }; export -f module; set -o noclobber\n"
    )
    session = connect()
    comment = "$(touch ran) `touch ran` !! é"
    job = session.run(
        "printf",
        r"%s\0",
        *AWKWARD,
        output_path=":out",
        job_name="a;b 'c'",
        native_specification=f"--comment='{comment}'",
    )
    script = 'echo "$FROM_RC $FROM_PROFILE $LC_ALL $SBATCH_PARTITION $(module) $(ulimit -n) ${!drmaa_*}${!SSH_*}"'
    inherited = session.run("bash", "-c", script, output_path=":inherited")
    assert session.wait(job).end == session.wait(inherited).end == 0
    assert Path("out").read_bytes() == b"".join(os.fsencode(word) + b"\0" for word in AWKWARD)
    assert slurm.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%j|%k") == f"a;b 'c'|{comment}\n"
    assert Path("inherited").read_text() == "yes a\nb C.UTF-8 nowhere loaded 555 \n"
    assert not Path("ran").exists() and not (node.home / "ran").exists() and node.connections() == 1


@pytest.mark.parametrize("profile", ["exec tcsh", "exit 1"])
def test_a_profile_may_leave_its_shell(node, connect, profile):
    (node.home / ".profile").write_text(profile)
    session = connect()
    assert session.wait(session.run("exit 3")).end == 3


def test_an_empty_lc_all_overrides_no_locale(node, connect):
    (node.home / ".profile").write_text("export LC_ALL= LANG=C.UTF-8")
    session = connect()
    assert session.wait(session.run('[ "$(locale charmap)" = UTF-8 ]')).end == 0


def test_a_missing_locale_and_a_full_tmp_do_no_harm(node, connect):
    full = node.folder / "full"
    full.mkdir()
    fill = f"mount -t tmpfs -o size=4k full {full} && head -c 4096 /dev/zero >{full}/all"
    run("nsenter", "-t", (node.folder / "sshd.pid").read_text().strip(), "-m", "sh", "-c", fill)
    (node.home / ".profile").write_text(f"export TMPDIR={full} LC_ALL=xx_XX.UTF-8")
    session = connect()
    assert session.wait(session.run("exit $((${#LONG} / 30000))", v_env=["LONG=" + "x" * 90_000])).end == 3
    assert drmaa("remote", "sinfo").stderr == ""


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_child_that_a_wrapper_leaves_behind_is_not_waited_for(node, connect, is_compiled):
    node.wrap("sbatch", 'real "$@"; sleep 600 & echo $! >child')
    if is_compiled:
        script = (node.home / "bin/sbatch").rename(node.home / "script")
        source = f'#include <unistd.h>\nint main(int n, char **words) {{ return execv("{script}", words); }}'
        run("cc", "-x", "c", "-", "-o", node.home / "bin/sbatch", input=source)
    session = connect()
    assert session.wait(session.run("exit 3")).end == 3
    assert name_of(child := int(Path("child").read_text())) == "sleep"
    os.kill(child, signal.SIGKILL)


def test_what_a_wrappers_child_prints_is_no_other_commands_error(node, connect):
    child = "until [ -e go ]; do sleep 0.05; done; trap '' PIPE; echo stray >&2; touch printed"
    waits = "touch go; until [ -e printed ]; do sleep 0.05; done"
    node.wrap("sbatch", f'case $* in *nowhere*) {waits} ;; *) ({child}) & ;; esac; real "$@"')
    session = connect()
    for _ in range(4):
        session.run("true", **HELD)
    text = refusal(session.run, "true", native_specification="-p nowhere").text
    assert "nowhere" in text and "stray" not in text


def test_a_host_that_adopts_orphans_keeps_no_zombie(node, connect):
    def host():
        assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        node.refuse_the_key()
        refusal(connect().run, "true")
        until(lambda: not children(os.getpid()))

    in_child(host)


def test_a_refused_key_costs_one_login(node, connect, slurm):
    node.refuse_the_key()
    for _ in range(2):
        session = connect()
        with ThreadPoolExecutor(8) as threads:
            errors = list(threads.map(refusal, [session.run] * 8, ["true"] * 8))
        for error in [*errors, refusal(session.state, "12"), refusal(session.control, "12", RELEASE)]:
            assert error.code == Code.COMMUNICATION and "Permission denied (publickey)" in error.text
            assert "submitted" not in error.text and "no other attempt for 5 min" in error.text
        in_child(lambda session=session: refusal(session.run, "true"))
        session.close()
    assert node.connections() == 1 and not slurm.queue()


@pytest.mark.parametrize(
    "words", ["run true", "run --array 1-2 --session s true", "status", "wait 12", "info", "doctor"]
)
def test_a_command_tries_once_and_names_the_cause(node, words):
    node.refuse_the_key()
    done = drmaa(*words.split())
    assert done.returncode != 0 and "Permission denied (publickey)" in " ".join((done.stdout + done.stderr).split())
    assert node.connections() == 1 and not os.listdir()


def start_sweep_and_refuse_the_key(node, *words):
    """The command has logged in by then, and its feeder has not."""
    (node.home / ".profile").write_text(f"touch {os.getcwd()}/in; until [ -e {os.getcwd()}/go ]; do sleep 0.05; done")
    with subprocess.Popen(["drmaa", "run", *words]) as sweep:
        until(Path("in").exists)
        node.refuse_the_key()
        Path("go").touch()
    assert sweep.returncode == 0
    for name in ("in", "go", node.home / ".profile"):
        os.unlink(name)


def test_a_sweeps_feeder_is_refused_only_once(node):
    start_sweep_and_refuse_the_key(node, "--session", "s", "--array", "1-2", "sleep", "4")
    until(lambda: node.connections() > 1)
    assert node.connections() == 2


def test_a_command_that_can_log_in_replaces_the_feeders_that_cannot(node):
    def refused_feeders():
        files = Path(os.environ["DRMAA_STATE_DIR"]).rglob("feeder.json")
        return [feeder["pid"] for file in files if (feeder := json.loads(file.read_text()))["has_lost_login"]]

    for count in (1, 2):
        start_sweep_and_refuse_the_key(node, "--detach", "--session", f"s{count}", "--array", "1", "sleep", "600")
        until(lambda count=count: len(refused_feeders()) == count)
        node.accept_the_key()
    refused = refused_feeders()
    succeed("list")
    until(lambda: not any(Path(f"/proc/{pid}/cwd").exists() for pid in refused))
    assert not refused_feeders()


def test_other_failures_to_log_in_are_certain_too(node, connect):
    known_hosts = node.folder / "known_hosts"
    known_hosts.rename("known")
    assert "Host key verification failed" in problems()[0]
    shutil.move("known", known_hosts)
    node.sandbox("down")
    # It would outlast the test if it were tried again.
    error = refusal(connect(conf="submit_timeout: 9999").run, "true")
    assert error.code == Code.COMMUNICATION and "Connection refused" in error.text and "submitted" not in error.text


def test_nothing_asks_for_a_password(new_login_node, monkeypatch):
    new_login_node(conf="PasswordAuthentication yes").refuse_the_key()
    Path("ask").write_text("#!/bin/sh\ntouch asked\n")
    Path("ask").chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", os.path.abspath("ask"))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    assert "Permission denied (publickey,password)" in problems()[0] and not Path("asked").exists()


def test_a_connection_that_the_user_opened_is_used_and_may_be_opened_again(node, connect):
    with node.config.open("a") as config:
        config.write(f"  ControlPath {node.folder}/master\n")
    ssh = ("ssh", "-F", node.config, "login1")

    def open_master(words):
        subprocess.run(words, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        node.refuse_the_key()

    def is_refused():
        try:
            session.run("true", **HELD)
        except Error as error:
            return error.text

    open_master((*ssh, "-fNM"))
    session = connect(conf="pool_delay: 1")
    job = session.run("exit 3", **HELD)
    run(*ssh, "-O", "exit")
    until(lambda: refusal(session.wait, job, 1).code == Code.TIMEOUT and node.connections() == 2)
    advice = is_refused().split(" and run ")[1]
    assert session.state(job) == USER_HOLD
    node.accept_the_key()
    open_master(advice.split())
    until(lambda: not is_refused())
    session.control(job, RELEASE)
    assert session.wait(job).end == 3
    session.control(ALL, TERMINATE)
    assert node.connections() == 3


def test_any_command_that_starts_a_program_can_stand_in_for_ssh(node, connect, slurm):
    """Like `docker exec -i`, it passes words on as they are."""
    command = f"setpriv --reuid {ORDINARY.pw_uid} --regid {ORDINARY.pw_gid} --clear-groups"
    session = connect(f"slurm:command={command} env -i 'HOME={node.home}' SLURM_CONF={slurm.conf}")
    assert session.wait(session.run("id", "-un", output_path=":out")).end == 0
    assert Path("out").read_text() == f"{ORDINARY.pw_name}\n" and node.connections() == 0


def test_path_names_the_folder_of_slurms_commands(node, connect):
    node.wrap("sbatch", 'real --comment=wrapped "$@"')
    (node.home / ".profile").unlink()
    session = connect(f"{node.contact},path={node.home}/bin")
    job = session.run("scontrol show job $SLURM_JOB_ID | grep -q wrapped && type sbatch", output_path=":out")
    assert session.wait(job).end == 0 and f"{node.home}/bin/sbatch" in Path("out").read_text()


def test_the_login_is_no_child_of_the_host_and_keeps_none_of_its_descriptors(node, connect):
    def host():
        reader, writer = os.pipe()
        os.set_inheritable(writer, True)
        Path("transport").write_text('#!/bin/sh\nssh "$@"\n')
        Path("transport").chmod(0o755)
        session = connect(f"slurm:command=./transport -F {node.config} login1")
        job = session.run("exit 3")
        os.close(writer)
        assert os.read(reader, 1) == b""
        in_child(lambda: session.wait(session.run("true")))
        assert session.wait(job).end == 3 and node.connections() == 2
        with pytest.raises(ChildProcessError):
            os.wait()

    in_child(host)
    until(lambda: "bash" not in map(name_of, node.processes()))


@pytest.mark.parametrize(
    ("contact", "code", "reason"),
    [
        ("pilot:host=login1", Code.INVALID_CONTACT, "must be on the cluster"),
        ("slurm:host=login1,transport=native", Code.INVALID_CONTACT, "needs libslurm on this machine"),
        ("slurm:host=-oProxyCommand=true", Code.INVALID_CONTACT, "host=NAME"),
        ("slurm:env=A", Code.INVALID_CONTACT, "needs host= or command="),
        ("slurm:command=no-such-program", Code.INIT_FAILED, "no program no-such-program"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(connect, contact, code, reason):
    error = refusal(connect, contact)
    assert error.code == code and reason in error.text
