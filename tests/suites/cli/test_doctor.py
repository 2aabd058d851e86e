"""doctor, and the help"""

import json
import re
import shutil
from pathlib import Path

import pytest

from harness import until
from harness.command import command, drmaa, spools

SUBCOMMANDS = ["run", "status", "wait", "cancel", "hold", "release", "suspend", "resume", "info", "tile", "doctor"]
SUBCOMMANDS += ["list", "logs", "retry", "forget"]


def doctor(*options):
    done = drmaa("doctor", "--json", *options)
    findings = json.loads(done.stdout)
    assert done.returncode == bool(findings["problems"])
    return findings | {"facts": {fact["topic"]: fact["text"] for fact in findings["facts"]}}


def test_it_says_what_is_in_use_and_why(slurm, built, monkeypatch):
    Path("site.conf").write_text("job_categories: {long: '-t 600'}")
    monkeypatch.setenv("SLURM_DRMAA_CONF", "site.conf")
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", str(built / "libdrmaa.so.1"))
    found = doctor()
    facts = found["facts"]
    assert found["problems"] == []
    [no_accounting, conf_is_unusual] = found["warnings"]
    assert "MinJobAge" in no_accounting["text"] and "systemd and sudo" in conf_is_unusual["text"]
    assert facts["backend"].startswith("slurm (") and "SLURM_CONF" in facts["backend"]
    assert slurm.run("sinfo", "--version").split()[1] in facts["scheduler"]
    assert "native" in facts["transport"]
    assert (facts["configuration"], facts["categories"]) == ("site.conf (named by SLURM_DRMAA_CONF)", "long")
    assert drmaa("doctor").stdout.endswith("No problems found.\n")


@pytest.mark.parametrize(
    ("variable", "value", "level", "text", "advice"),
    [
        ("DRMAA_CONTACT", "pbs", "problems", '"pbs" is not one of', "DRMAA_CONTACT"),
        ("DRMAA_CONTACT", "slurm", "problems", "/dev/null", "SLURM_CONF"),
        ("SLURM_DRMAA_CONF", "broken.conf", "problems", "broken.conf:1:", "Correct that file"),
        ("DRMAA_LIBRARY_PATH", "/no/libdrmaa.so", "problems", "can't read /no/libdrmaa.so", "DRMAA_LIBRARY_PATH"),
        ("DRMAA_LIBRARY_PATH", "/bin/sh", "warnings", "is not this library", "DRMAA_LIBRARY_PATH"),
        ("DRMAA_EXECUTABLE", "/no/drmaa", "problems", "not a program", "Unset"),
        ("DRMAA_CONTACT", "local", "warnings", "the contact would be slurm", "/etc/slurm_drmaa.conf"),
        ("DRMAA_STATE_DIR", "/dev/null/state", "warnings", "can't keep state", "DRMAA_STATE_DIR"),
    ],
)
def test_each_finding_comes_with_advice(local, monkeypatch, variable, value, level, text, advice):
    Path("broken.conf").write_text("pool_delay: {")
    monkeypatch.setenv(variable, value)
    first = doctor()[level][0]
    assert text in first["text"] and advice in first["advice"], first


def test_ignored_sbatch_variables_are_pointed_out(slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "short")
    assert "SBATCH_PARTITION" in doctor()["warnings"][0]["text"]


def test_what_a_portal_would_trip_over(slurm, built, monkeypatch):
    def warned_of(words):
        return any(words in warning["text"] for warning in doctor()["warnings"])

    cases = ["is found only through PATH", "scontrol or sacct is not on PATH", "lost jobs are not logged"]
    assert not any(map(warned_of, cases))
    Path("private").mkdir()
    shutil.copy("/usr/bin/sbatch", "private")
    monkeypatch.setenv("PATH", f"{Path.cwd()}/private:{built}")
    monkeypatch.setenv("DRMAA_LOG_LEVEL", "ERROR")
    assert all(map(warned_of, cases))


def steps(found):
    return [topic.removeprefix("test job: ") for topic in found["facts"] if topic.startswith("test job: ")]


@pytest.mark.unprivileged
def test_the_test_job_passes(contact):
    found = doctor("--test-job")
    assert (found["problems"], steps(found), spools()) == ([], ["submit", "start", "end", "output"], [])


@pytest.mark.unprivileged
@pytest.mark.parametrize(
    ("options", "passed", "step", "cause"),
    [
        (["--native=-p nowhere"], [], "submit", "partition"),
        (["--native=--begin=now+1hour", "--timeout=2"], ["submit"], "start", "it has been cancelled"),
        (["--native=--chdir=/no/such"], ["submit"], "start", "DRMAA_SPOOL_DIR"),
        (["--native=-o /dev/null", "--timeout=40"], ["submit", "start", "end"], "output", "is not in"),
    ],
)
def test_the_test_job_names_the_step_that_failed(slurm, options, passed, step, cause):
    found = doctor("--test-job", *options)
    [problem] = found["problems"]
    assert cause in problem["text"] + problem["advice"], problem
    assert (steps(found), f"at the step {step}:" in problem["text"]) == (passed, True)
    assert spools() == []
    until(lambda: not slurm.queue())


def test_help_has_examples_and_the_manual_has_the_help():
    manual = command("man", "--warnings", "-l", "-", input=drmaa("manual").stdout)
    assert manual.stderr == ""
    for subcommand in SUBCOMMANDS:
        text = drmaa(subcommand, "--help").stdout
        assert f"drmaa {subcommand}" in text.split("Examples:")[1]
        assert drmaa("help", subcommand).stdout.split() == text.split()
        options = re.findall(r"^ {2,6}(?:-\w, )?(--[a-z-]+)", text, re.M)
        assert [option for option in options if option not in manual.stdout] == []


def test_bash_completes_subcommands_and_options():
    def complete(*words):
        script = 'source <(drmaa completions bash); COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))'
        script += '; _drmaa drmaa "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
        return command("bash", "-c", script, "bash", "drmaa", *words).stdout.split()

    assert complete("re") == ["release", "resume", "retry", "remote"]
    assert complete("run", "--det") == ["--detach"]
