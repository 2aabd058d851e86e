"""Every function and template field, from C, on each backend."""

import contextlib

import pytest

from harness import run
from harness.programs import VALGRIND, compile_program
from harness.sshd import LoginNode
from harness.users import in_child


def test_memory_and_misuse(cases):
    cases("memory", "dummy", valgrind=True)


def test_sessions(cases, backend):
    # Valgrind is slow, and the others run the same code of the binding.
    valgrind = not backend.unprivileged and backend.contact not in ("slurm:transport=commands", "pilot")
    cases("sessions", backend.contact, valgrind=valgrind)


@pytest.mark.processes
def test_fields(cases, backend):
    names = ["streams_and_placeholders", "jobs_that_cannot_start", "staging_and_limits", "start_time"]
    cases("fields", backend.contact, *names)


@pytest.mark.parametrize("contact", ["dummy", "local"])
def test_deadline_and_wall_clock(cases, contact):
    cases("fields", contact, "deadline_and_wall_clock")


@pytest.mark.parametrize("case", ["slurm_options", "slurm_machines", "slurm_requeue"])
def test_fields_on_slurm(cases, slurm, category, case):
    cases("fields", "slurm", case)


def test_reservations(cases, reservable, category):
    cases("reservations", "slurm", "life_of_a_reservation", "earliest_fit", "fields", valgrind=True)


def test_sessions_and_monitoring_over_ssh(cases, slurm):
    with contextlib.closing(LoginNode(slurm)) as node:
        cases("sessions", node.contact)


def test_an_ordinary_user_is_denied_reservations(cases, reservable):
    settings = ["ReservationName=theirs", "StartTime=now", "Duration=5", "Nodes=n1", "Users=daemon"]
    reservable.run("scontrol", "create", "reservation", *settings)
    in_child(lambda: cases("reservations", "slurm", "denied"), unprivileged=True)
    assert "theirs" in reservable.run("scontrol", "show", "reservations")


@pytest.mark.parametrize("contact", ["local", "slurm"])
def test_examples(request, built, workdir, monkeypatch, contact):
    if contact == "slurm":
        request.getfixturevalue("slurm")
    monkeypatch.setenv("DRMAA_CONTACT", contact)
    lines = run(*VALGRIND, compile_program("examples/drmaa2_array.c", built, workdir)).splitlines()
    assert sorted(line.split("_")[1] for line in lines) == [f"{n}: exit status {n % 2}" for n in range(1, 5)]

    resume = compile_program("examples/drmaa2_resume.cpp", built, workdir)
    job = run(resume, "sh", "-c", "echo once >> count").split()[-1]
    assert run(resume) == f"{job}: exit status 0\n"
    assert (run(resume), (workdir / "count").read_text()) == ("", "once\n")
