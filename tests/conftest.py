"""Fixtures. Every test gets an empty directory, home and state, and reaches no Slurm that it didn't ask for."""

import contextlib
import functools
import inspect
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import BUILD, ROOT, drmaa1, until
from harness.backends import BACKENDS, FURTHER_BACKENDS, stop_pools
from harness.cluster import Cluster, Federation
from harness.shared import close_all, start_once
from harness.site import Site, strict_site
from harness.users import in_child

# The folder in which a run's workers find what they share.
SHARED = pytest.StashKey[Path]()


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.stash[SHARED] = Path(config.workerinput["shared"])
    else:
        config.stash[SHARED] = Path(tempfile.mkdtemp(prefix="drmaa-shared-"))
        config.add_cleanup(lambda: close_all(config.stash[SHARED]))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["shared"] = str(node.config.stash[SHARED])


@contextlib.contextmanager
def public_folder(mode):
    folder = Path(tempfile.mkdtemp(prefix="drmaa-test-"))
    folder.chmod(mode)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def built():
    """A copy of the built library and command that every user can read."""
    with public_folder(0o755) as folder:
        for name in ("libdrmaa.so", "drmaa"):
            shutil.copy(BUILD / name, folder)
        for link in ("libdrmaa.so.1", "libdrmaa2.so"):
            (folder / link).symlink_to("libdrmaa.so")
        yield folder


@pytest.fixture(autouse=True)
def workdir(monkeypatch):
    with public_folder(0o777) as folder:
        for name in ("work", "home"):
            (folder / name).mkdir()
            (folder / name).chmod(0o777)
        for name in [name for name in os.environ if name.startswith(("SLURM", "SBATCH_", "DRMAA_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(folder / "home"))
        monkeypatch.setenv("DRMAA_STATE_DIR", str(folder / "state"))
        # With no configuration at all, Slurm's commands would look for a controller in DNS.
        monkeypatch.setenv("SLURM_CONF", os.devnull)
        monkeypatch.chdir(folder / "work")
        yield folder / "work"
        stop_pools(folder / "state")


@pytest.fixture(scope="session")
def shared_cluster():
    with contextlib.closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture
def slurm(shared_cluster, workdir, monkeypatch):
    """The cluster that tests take turns on. Leave its nodes and daemons as they were."""
    monkeypatch.setenv("SLURM_CONF", str(shared_cluster.conf))
    yield shared_cluster
    stop_pools(workdir.parent / "state")
    shared_cluster.cancel_all()


@pytest.fixture
def new_slurm(workdir, monkeypatch):
    """Starts a cluster for this test alone, with Cluster's arguments."""
    with contextlib.ExitStack() as clusters:

        def start(*args, **keywords):
            cluster = clusters.enter_context(contextlib.closing(Cluster(*args, **keywords)))
            monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
            return cluster

        start.clusters = clusters
        yield start
        stop_pools(workdir.parent / "state")


@pytest.fixture(scope="session")
def once(pytestconfig):
    """`once(name, start)` gives what `start` made for the whole run. Other tests use it at the same time."""
    return functools.partial(start_once, pytestconfig.stash[SHARED])


@pytest.fixture
def site(once):
    """The strict site. Other tests use it at the same time, so touch only your own jobs."""
    return once("site", strict_site)


@pytest.fixture
def federation(once, workdir, monkeypatch):
    """Two federated clusters, with SLURM_CONF on the origin. Other tests use them at the same time."""
    clusters = once("federation", Federation)
    monkeypatch.setenv("SLURM_CONF", str(clusters.origin.conf))
    return clusters


@pytest.fixture
def forgetful(once, workdir, monkeypatch):
    """A cluster with accounting that purges a job within 12 s of its end, and has arrays of at most 12 tasks.

    Other tests use it at the same time.
    """
    conf = "MinJobAge=2\nMaxArraySize=12\nSchedulerParameters=batch_sched_delay=0,sched_interval=1"
    cluster = once("forgetful", lambda: Cluster(conf, accounting=True))
    monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
    return cluster


@pytest.fixture(params=["slurm", "pilot", "local"])
def forgetful_contact(request, monkeypatch):
    """Each backend that runs processes, as DRMAA_CONTACT. It gives a function that waits until jobs are purged."""
    monkeypatch.setenv("DRMAA_CONTACT", "local:slots=4" if request.param == "local" else request.param)
    cluster = None if request.param == "local" else request.getfixturevalue("forgetful")

    def purge(ids):
        if request.param == "slurm":
            until(lambda: not set(ids) & set(cluster.queue("--states=all")), 120, 0.5)
        else:
            # The pool's journal goes with it, so only the stored session knows.
            stop_pools(os.environ["DRMAA_STATE_DIR"])

    return purge


@pytest.fixture
def new_site():
    """Starts a site for this test alone, with Site's arguments."""
    with contextlib.ExitStack() as sites:
        yield lambda *args, **keywords: sites.enter_context(contextlib.closing(Site(*args, **keywords)))


@pytest.fixture
def connect(built):
    """Opens the DRMAA 1.0 session on a contact, with `conf` as the user's configuration file."""
    sessions = []

    def open_session(contact=None, conf=None):
        if conf is not None:
            (Path.home() / ".slurm_drmaa.conf").write_text(conf)
        sessions.append(drmaa1.Session(os.environ.get("DRMAA_TEST_LIBRARY", built / "libdrmaa.so"), contact))
        return sessions[-1]

    yield open_session
    with contextlib.suppress(IndexError, drmaa1.Error):
        sessions[-1].close()


@pytest.fixture
def backend(request):
    """Each backend in turn. Mark a test `processes` if it needs its jobs to really run."""
    if request.param.on_site:
        request.getfixturevalue("site")
    elif request.param.needs_slurm:
        request.getfixturevalue("slurm")
    return request.param


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("longest"))


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        needs_processes = metafunc.definition.get_closest_marker("processes")
        is_behaviour = metafunc.definition.path.is_relative_to(ROOT / "tests/suites/behaviour")
        chosen = [
            pytest.param(each, id=name, marks=[getattr(pytest.mark, marker) for marker in each.markers()])
            for name, each in (BACKENDS | FURTHER_BACKENDS if is_behaviour else BACKENDS).items()
            if each.runs_processes or not needs_processes
        ]
        metafunc.parametrize("backend", chosen, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs the test's body in a child, as an ordinary user or on the site, where its backend or a marker says so."""
    backend = pyfuncitem.funcargs.get("backend")
    unprivileged = bool(backend and backend.unprivileged or pyfuncitem.get_closest_marker("unprivileged"))
    if not (unprivileged or pyfuncitem.get_closest_marker("isolated")):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}

    def body():
        # Clusters that the child starts are unknown to the parent's fixtures.
        with arguments["new_slurm"].clusters if "new_slurm" in arguments else contextlib.nullcontext():
            pyfuncitem.obj(**arguments)

    if backend and backend.on_site:
        site = start_once(pyfuncitem.config.stash[SHARED], "site", strict_site)
        site.call(body, host="portal" if backend.remote_user else "login1")
    else:
        in_child(body, unprivileged)
    return True
