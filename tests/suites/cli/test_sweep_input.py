"""What `run` reads: tables, lines, sbatch's flags and a script's #SBATCH lines."""

import csv
import os
from pathlib import Path

import pytest

from harness.command import detach, drmaa, report, succeed

VALUES = [
    "a b",
    "$(touch hacked)",
    'it\'s "so"',
    "`touch hacked`;*",
    "two\nlines",
    "-n",
    "",
    "é%a{#}\\",
    "$DRMAA2_INDEX$",
]


@pytest.mark.unprivileged
def test_a_value_is_text_in_the_arguments_and_the_environment(contact):
    with open("table.csv", "w", newline="", encoding="utf-8-sig") as table:
        csv.writer(table, delimiter=";").writerows([("Sample name", "n"), *((value, 1) for value in VALUES)])
    script = 'printf "%s|%s|%s" "$1" "$SWEEP_SAMPLE_NAME" "$2"'
    succeed("run", "--session", "s", "--each", "table.csv", "--", "sh", "-c", script, "-", "<{sample name}>", "{#}")
    logs = [Path(f"s.logs/{row}.log").read_text() for row in range(1, len(VALUES) + 1)]
    assert logs == [f"<{value}>|{value}|{row}" for row, value in enumerate(VALUES, 1)]
    assert not Path("hacked").exists()


@pytest.mark.parametrize(
    ("table", "words", "cause"),
    [
        ("a,b\n1,2\n", ["echo", "{c}"], 'line 1 has "a", "b"'),
        ("a,b\n1,2\n\n3\n", ["echo", "{a}"], "table: line 4 has 1 value"),
        ("a\nx y\n", ["bash", "-lc", "echo {a}"], '"$SWEEP_A"'),
        ("a\nx)\n", ["python3", "-c", "print({a})"], "would be read as code"),
        ("a\n1\n", ["-q", "debug", "--", "true"], "--qos"),
        ("a\n1\n", ["--array", "1-2", "true"], "the rows are 1 to 1"),
        ("a\n" + "x" * 30_000, ["true"], "line 2 is over the limit"),
    ],
    ids=range(7),
)
def test_a_bad_sweep_is_refused_before_anything_is_submitted(local, table, words, cause):
    Path("table").write_text(table)
    done = drmaa("run", "--each", "table", *words)
    assert done.returncode == 125 and cause in done.stderr, done.stderr
    assert os.listdir() == ["table"] and succeed("list") == "No sweeps.\n"


def test_wide_rows_take_several_arrays(local):
    Path("lines").write_text("".join(f"{row}{'é' * 11_000}\n" for row in range(1, 4)))
    succeed("run", "--session", "wide", "--each-line", "lines", "--", "echo", "{}")
    assert "".join(succeed("logs", "wide", str(row)) for row in range(1, 4)) == Path("lines").read_text()
    assert len({job["id"].split("_")[0] for job in report("wide")["jobs"]}) == 3


def test_a_row_of_totals_is_noticed_by_its_gap(local):
    done = drmaa("run", "--dry-run", "--each", "-", "echo", "{b}", input="a,b,note\nx,1,\nTotal,,\n")
    assert done.returncode == 0 and done.stderr.startswith('drmaa: row 2 has no value for "b"')


def test_a_dry_run_shows_the_commands(local):
    assert (
        succeed("run", "--dry-run", "--each-line", "-", "-a", "2", "gzip", "{}", input="a\nb c\n") == "2  gzip 'b c'\n"
    )


@pytest.mark.unprivileged
def test_flags_mean_what_they_mean_to_sbatch(slurm):
    Path("sub").mkdir()
    flags = ["-H", "-c", "2", "-n", "2", "-N", "1", "--mem", "1G", "-t", "2:30", "-J", "x", "-D", "sub", "-o", "o-%x"]
    flags += ["-e", "e", "-x", "n2", "--no-requeue", "--gres", "gpu:1", "--mail-type", "FAIL", "-b", "2099-01-01"]
    ours = slurm.record(*detach(*flags, "true"))
    theirs = slurm.record(os.popen(f"sbatch --parsable {' '.join(flags)} --wrap true").read().strip())
    fields = "JobName Priority NumCPUs NumTasks NumNodes MinMemoryNode TimeLimit WorkDir StdOut StdErr ExcNodeList"
    for field in [*fields.split(), "Requeue", "TresPerNode", "MailType", "StartTime"]:
        assert ours[field] == theirs[field], field


@pytest.mark.unprivileged
def test_sbatch_lines_are_applied_or_warned_of(slurm):
    lines = ["#!/bin/sh -e", "#SBATCH -t 2:30 --mem=300M # enough", "", "#SBATCH -c 2 -H", "echo $1", "#SBATCH -c 3"]
    Path("job.sh").write_text("\n".join(lines))
    done = drmaa("run", "sh", "job.sh", "plain")
    assert done.stdout == "plain\n" and "#SBATCH lines of job.sh are ignored; --sbatch" in done.stderr
    [job] = detach("--sbatch", "--mem", "200M", "-o", "out", "job.sh", "applied")
    record = slurm.record(job)
    assert [record[name] for name in ("TimeLimit", "MinMemoryNode", "NumCPUs", "JobName")] == [
        "00:03:00",
        "200M",
        "2",
        "job.sh",
    ]
    succeed("release", job)
    succeed("wait", job)
    assert Path("out").read_text() == "applied\n"


def test_sbatch_lines_make_an_array_and_bad_ones_are_named(local):
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH --array=2-3\necho $SLURM_ARRAY_TASK_ID\n")
    assert sorted(succeed("run", "--sbatch", "job.sh").split()) == ["2", "3"]
    assert len(succeed("run", "--sbatch", "--dry-run", "--each-line", "-", "job.sh", input="a\nb\nc").splitlines()) == 3
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH -D sub -o out\ncat; echo error >&2\n")
    Path("sub").mkdir()
    Path("sub/in").write_text("input\n")
    assert succeed("run", "--sbatch", "-i", "in", "job.sh") == "" and Path("sub/out").read_text() == "input\nerror\n"
    Path("job.sh").write_text("#!/bin/sh\n\n#SBATCH --wrap=ls\n")
    assert "job.sh, line 3" in drmaa("run", "--sbatch", "job.sh").stderr
    Path("job.sh").write_text("#!/bin/sh\r\n#SBATCH -t 1\r\n")
    assert "Windows line breaks" in drmaa("run", "--sbatch", "job.sh").stderr
