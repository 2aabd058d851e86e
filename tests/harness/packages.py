"""Building the project the ways that users do."""

import contextlib
import ctypes
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

from . import BUILD, ROOT, run

# Tests get an empty home, but cargo, pip and apt need their settings and caches.
TOOLS = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "DRMAA_"))}
CACHE = ROOT / "target/test-cache"
RELEASE_BUILD = ROOT / "target/portable/release"
RELEASE_TOOLS = ROOT / "target/portable/tools/bin"
CLONE = "libdrmaa-under-test"
# Optimising our crates again would take a minute and prove nothing more. Their dependencies stay as they are.
OWN_CRATES = ["libdrmaa", "drmaa2", *(f"drmaa-{name}" for name in ("cli", "core", "pool", "registry", "slurm"))]
QUICK_PROFILE = (ROOT / ".cargo/config.toml").read_text() + "".join(
    f"[profile.release.package.{name}]\nopt-level = 0\n" for name in OWN_CRATES
)

OUR_API = """
import libdrmaa
with libdrmaa.Session() as session:
    print(session.submit("sh", "-c", "exit 3").result().exit_status)
"""
THEIR_API = """
import drmaa
with drmaa.Session() as session:
    template = session.createJobTemplate()
    template.remoteCommand, template.args = "sh", ["-c", "exit 4"]
    print(session.wait(session.runJob(template), session.TIMEOUT_WAIT_FOREVER).exitStatus)
"""


class Release:
    """The files that scripts/release wrote."""

    def __init__(self):
        self.folder = ROOT / "target/dist"
        patterns = ("*.whl", "*.tar.gz", "*.rpm", "*.deb", "*-linux-*.tar.gz")
        [self.wheel], archives, [self.rpm], [self.deb], [self.tarball] = map(self.folder.glob, patterns)
        [self.sdist] = set(archives) - {self.tarball}

    def close(self):
        """They stay, as a build does."""


class OldGlibc:
    """The glibc of RHEL 8, and a Python 3.9 that runs on it. Both are conda-forge's."""

    def __init__(self):
        assert shutil.which("micromamba", path=TOOLS["PATH"]), "this test needs micromamba on PATH"
        self.folder = Path(tempfile.mkdtemp(prefix="drmaa-glibc-"))
        self.folder.chmod(0o755)
        prefix = self.folder / "env"
        create = ("micromamba", "create", "--yes", "--root-prefix", CACHE / "conda", "--prefix", prefix)
        run(*create, "--override-channels", "-c", "conda-forge", "sysroot_linux-64=2.28", "python=3.9", env=TOOLS)
        self.libraries = prefix / "x86_64-conda-linux-gnu/sysroot/lib64"
        self.python = prefix / "bin/python3.9"
        self.adopt(self.python, prefix / "lib")

    def adopt(self, program, *folders):
        """Makes a program load this glibc. It becomes a new file, since it may be a link into a cache."""
        loader, search = self.libraries / "ld-linux-x86-64.so.2", ":".join(map(str, (self.libraries, *folders)))
        run("patchelf", "--set-interpreter", loader, "--force-rpath", "--set-rpath", search, "--output", "new", program)
        shutil.copymode(program, "new")
        os.unlink(program)
        shutil.move("new", program)

    def close(self):
        shutil.rmtree(self.folder)


def enter_scratch_root():
    """From now on, what this process and its children write to /usr, /etc and /var goes to the working directory."""
    assert ctypes.CDLL(None).unshare(0x20000) == 0, "no mount namespace"
    run("mount", "--make-rprivate", "/")
    for name in ("usr", "etc", "var"):
        upper, work = (Path(tempfile.mkdtemp(dir=".")).resolve() for _ in range(2))
        upper.chmod(0o755)
        run("mount", "-t", "overlay", "scratch", "-o", f"lowerdir=/{name},upperdir={upper},workdir={work}", f"/{name}")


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
