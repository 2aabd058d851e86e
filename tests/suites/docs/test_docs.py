"""Runs the examples in the README and the docs, and follows their links.

A page's `sh`, `python`, `c` and `cpp` blocks run in order in one directory, on a cluster. A `conf` block is the
configuration for the blocks after it. A block after `<!-- tested in PATH -->` is left to that file.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from harness import ROOT, run
from harness.programs import compile_program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- tested in (\S+) -->\n)?^```(\w*)\n(.*?)^```$", re.M | re.S)
OTHER_NAMES = ("drmaa-run", "drmaa-run-bulk", "drmaa-job-ps", "mpitile", "info-dynamic-slurm")


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_examples(page, slurm, built, workdir, monkeypatch):
    commands = workdir.parent / "bin"
    commands.mkdir()
    for name in ("drmaa", *OTHER_NAMES):
        (commands / name).symlink_to(built / "drmaa")
    monkeypatch.setenv("PATH", f"{commands}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    for folder in ("scripts", "examples"):
        Path(folder).symlink_to(ROOT / folder)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", str(built / "libdrmaa.so"))
    for tested_in, language, code in BLOCK.findall(page.read_text()):
        if tested_in:
            assert (ROOT / tested_in).exists()
        elif language == "sh":
            run("bash", "-ec", code)
        elif language == "python":
            run(sys.executable, "-c", code)
        elif language in ("c", "cpp"):
            Path(f"example.{language}").write_text(code)
            run(compile_program(workdir / f"example.{language}", built, workdir))
        elif language == "conf":
            (Path.home() / ".slurm_drmaa.conf").write_text(code)
            run("drmaa", "--contact", "dummy", "status")
        else:
            assert language == "text", f"nothing runs this {language} block:\n{code}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / (target or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_files_that_the_architecture_page_names_exist():
    paths = re.findall(r"`(\w+/[\w./]*)`", (ROOT / "docs/architecture.md").read_text())
    in_crate = [ROOT / "crates" / path.replace("/", "/src/", 1) for path in paths]
    assert len(paths) > 50
    assert [
        path for path, file in zip(paths, in_crate, strict=True) if not file.exists() and not (ROOT / path).exists()
    ] == []
