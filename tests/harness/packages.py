"""Building the project the ways that users do."""

import contextlib
import fcntl
import os
import shutil
from pathlib import Path

from . import BUILD, ROOT, run

# Tests get an empty home, but cargo, pip and apt need their settings and caches.
TOOLS = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "DRMAA_"))}
CACHE = ROOT / "target/test-cache"
CLONE = "libdrmaa-under-test"
# Optimising our crates again would take a minute and prove nothing more. Their dependencies stay as they are.
OWN_CRATES = ["libdrmaa", "drmaa2", *(f"drmaa-{name}" for name in ("cli", "core", "pool", "registry", "slurm"))]
QUICK_PROFILE = (ROOT / ".cargo/config.toml").read_text() + "".join(
    f"[profile.release.package.{name}]\nopt-level = 0\n" for name in OWN_CRATES
)


def install(prefix, *options, **keywords):
    return run(ROOT / "scripts/install", "--from", BUILD, "--prefix", prefix, *options, **keywords)


@contextlib.contextmanager
def cached(name):
    """A folder that outlasts the test run, for one test at a time."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield CACHE / name


@contextlib.contextmanager
def git_url():
    """A repository that holds the checkout as it is now, and the environment to compile it in."""
    with cached("from-git") as folder:
        clone, target = folder / CLONE, folder / "target"
        shutil.rmtree(clone, ignore_errors=True)
        files = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT, env=TOOLS)
        for name in files.split("\0"):
            if (ROOT / name).is_file():
                (clone / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, clone / name)
        identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        for words in (["init"], ["add", "."], ["commit", "-m", "The checkout"]):
            run("git", *identity, *words, cwd=clone)

        # A copy, because other tests are using the files that a build in place would replace.
        (target / "release").mkdir(parents=True, exist_ok=True)
        warm = [path for name in (".fingerprint", "build", "deps") if (path := ROOT / "target/release" / name).exists()]
        if warm:
            run("cp", "-a", "--reflink=auto", *warm, target / "release")
        try:
            yield f"file://{clone}", TOOLS | {"CARGO_TARGET_DIR": str(target)}
        finally:
            cargo_home = Path(TOOLS.get("CARGO_HOME", f"{TOOLS['HOME']}/.cargo"))
            for left in [*cargo_home.glob(f"git/*/{CLONE}-*"), folder]:
                shutil.rmtree(left)
