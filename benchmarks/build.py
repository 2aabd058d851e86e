#!/usr/bin/env python3
"""Times the first build and the Grid Engine flavour, and prints a Markdown table.

    python3 benchmarks/build.py OTHER_COMMIT

The first row runs the README's first command in a clean clone of HEAD, and in one of the other commit. The
dependencies are downloaded beforehand. The second row is the time that scripts/install spends on adding the Grid
Engine flavour to that build of HEAD, against the time that the project's own crates take to compile.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from harness import ROOT, run
from harness.backends import stop_pools


def seconds(clone: Path, *command: str | Path) -> float:
    start = time.perf_counter()
    run(*command, cwd=clone)
    return time.perf_counter() - start


def clean_clone(commit: str, clone: Path) -> Path:
    run("git", "clone", "--quiet", "--no-checkout", "--shared", ROOT, clone)
    run("git", "checkout", "--quiet", "--detach", commit, cwd=clone)
    run("cargo", "fetch", "--locked", cwd=clone)
    return clone


def first_command(clone: Path) -> float:
    blocks = re.findall(r"^```sh\n(.*?)^```$", (clone / "README.md").read_text(), re.M | re.S)
    return seconds(clone, "bash", "-ec", blocks[0])


def own_crates(clone: Path) -> float:
    """Seconds to compile the workspace's crates again, with their dependencies as they are."""
    members = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=clone))["packages"]
    run("cargo", "clean", "--release", *(f"--package={member['name']}" for member in members), cwd=clone)
    return seconds(clone, "cargo", "build", "--release", "--locked")


def gridengine_flavour(clone: Path, prefix: Path) -> float:
    """How many seconds longer an installation from a finished build takes with the flavour than without."""
    install: list[str | Path] = [clone / "scripts/install", "--prefix", prefix]
    # The first run builds anything else that the script needs.
    without = min(seconds(clone, *install, "--without-gridengine") for _ in range(2))
    return seconds(clone, *install) - without


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", help="the commit to compare HEAD with")
    names = ("HEAD", parser.parse_args().other)
    head, other = (run("git", "rev-parse", "--short", f"{name}^{{commit}}", cwd=ROOT).strip() for name in names)
    # With any of these, a clone could use what an earlier build has compiled.
    for name in ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"):
        os.environ.pop(name, None)
    row("Measurement", f"`{head}`", "Compared with", "Ratio")
    row(*["---"] * 4)
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder, "state")
        os.environ.update(RUSTC_WRAPPER="", DRMAA_CONTACT="local", DRMAA_STATE_DIR=str(state))
        try:
            clone, others_clone = clean_clone(head, Path(folder, "head")), clean_clone(other, Path(folder, "other"))
            ours, theirs = first_command(clone), first_command(others_clone)
            row("The README's first command", f"{ours:.0f} s", f"`{other}`: {theirs:.0f} s", f"{ours / theirs:.2f}x")
            own, added = own_crates(clone), gridengine_flavour(clone, Path(folder, "prefix"))
            row("Adding the Grid Engine flavour", f"{added:.1f} s", f"own crates: {own:.0f} s", f"{added / own:.0%}")
        finally:
            stop_pools(state)


if __name__ == "__main__":
    main()
