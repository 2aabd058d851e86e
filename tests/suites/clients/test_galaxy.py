"""Real Galaxy, with the settings on the page for portal administrators. It is one test, since a start is slow."""

import re
import shutil
import time

import pytest
import yaml

from harness import DATA, until
from harness.pages import example
from harness.portals import HOST, USER, Galaxy, GalaxyJob, install_client, install_library

pytestmark = [pytest.mark.site, pytest.mark.longest, pytest.mark.timeout(1200)]

SITE = """AccountingStorageEnforce=associations,limits
PrivateData=jobs
PartitionName=wide Nodes=n[1-2] Default=YES OverSubscribe=FORCE:4"""
REAL_USER = "user2"
OWN_VARIABLES = ["VIRTUAL_ENV=/srv/galaxy-venv", f"PYTHONPYCACHEPREFIX=/home/{USER}/pycache"]
# Each job would end by importing Galaxy to set its outputs' metadata. Without that step, the server sets it.
SKIP_METADATA = "import os, sys; sys.orig_argv[1:2] == ['metadata/set.py'] and os._exit(0)\n"


def configure(site):
    """Writes /srv/galaxy, where each environment has a tool of the same name. Gives the service's variables."""
    folder = shutil.copytree(DATA / "clients/galaxy", site.folder / "galaxy")
    jobs = yaml.safe_load(example("portals.md", __file__, "yaml"))
    environments = jobs["execution"]["environments"]
    environments["one_minute"] = environments["cluster"] | {"nativeSpecification": "--time=0:01"}
    jobs["tools"] = [{"id": name, "environment": name} for name in environments]
    (folder / "job_conf.yml").write_text(yaml.safe_dump(jobs))
    for name in environments:
        (folder / f"{name}.xml").write_text((folder / "gate.xml").read_text().replace('id="gate"', f'id="{name}"'))
    tools = "".join(f"<tool file='{name}.xml'/>" for name in environments)
    (folder / "tools.xml").write_text(f"<toolbox tool_path='/srv/galaxy'>{tools}</toolbox>")

    sudoers = example("portals.md", __file__, "sudoers")
    (folder / "scripts").mkdir()
    for script in re.findall(r"/srv/galaxy/(scripts/\S+py)", sudoers):
        shutil.copy(folder / "as_real_user.py", folder / script)
    # The site's users have no line in /etc/shadow.
    (folder / "sudoers").write_text("Defaults !pam_acct_mgmt\n" + re.sub(r"(?<!/)galaxy\b", USER, sudoers, flags=re.M))
    site.run("install", "-m", "440", "/srv/galaxy/sudoers", "/etc/sudoers.d/galaxy", host=HOST)
    (folder / "slurm_drmaa.conf").write_text(example("portals.md", __file__, "conf"))
    site.run("cp", "/srv/galaxy/slurm_drmaa.conf", "/etc", host=HOST)
    return re.findall("^Environment=(.*)", example("portals.md", __file__, "ini"), re.M)


@pytest.fixture
def galaxy(new_site):
    site = new_site(SITE, accounting=True)
    venv = install_client(site, "galaxy-venv", "galaxy==26.1.1")
    (next(venv.glob("lib/*/site-packages")) / "skip_metadata.pth").write_text(SKIP_METADATA)
    site.run("sacctmgr", "-i", "modify", "user", USER, "set", "AdminLevel=Operator")
    server = Galaxy(site, configure(site) + OWN_VARIABLES)
    yield server
    print(server.log()[-20000:])


def in_slurm(galaxy, job):
    return job["external_id"] in galaxy.site.run("squeue", "-h", "-o", "%i").split()


def running(galaxy, *environments, status=0):
    jobs = [GalaxyJob(galaxy, name, status) for name in environments]
    assert [job.reaches("running") for job in jobs] == ["running"] * len(jobs)
    return jobs


def check_outcomes(galaxy):
    good, real = (GalaxyJob(galaxy, name, is_open=True) for name in ("cluster", "real_user"))
    bad = GalaxyJob(galaxy, "cluster", status=3, is_open=True)
    assert (good.output(), real.output()) == (f"{USER} slots=2 mem=1024", f"{REAL_USER} slots=2 mem=1024")
    assert (bad.end(), bad["exit_code"]) == ("error", 3)


def was_cancelled(job):
    """Galaxy's monitor can see the job's end before Galaxy has marked it deleted, and then calls it an error."""
    return job.end() == "deleted" or (job.end() == "error" and "cancelled" in job.message())


def check_cancelling(galaxy):
    own, real, by_administrator = running(galaxy, "cluster", "real_user", "cluster")
    own.cancel()
    real.cancel()
    galaxy.site.run("scancel", by_administrator["external_id"])
    until(lambda: not in_slurm(galaxy, own) and not in_slurm(galaxy, real), 120, pause=1)
    assert was_cancelled(own) and was_cancelled(real) and by_administrator.end() == "error"
    assert "cancelled by an administrator" in by_administrator.message()


def check_an_outage(galaxy):
    through, cancelled = running(galaxy, "cluster", "cluster")
    galaxy.site.sandbox("stop-ctld")
    cancelled.cancel()
    until(lambda: f"will terminate job {cancelled['external_id']}" in galaxy.log(), 120, pause=1)
    submissions = galaxy.log().count("submitting file")
    during = GalaxyJob(galaxy, "cluster", is_open=True)
    until(lambda: galaxy.log().count("submitting file") > submissions, 120, pause=1)
    # Slurm itself tries to connect for about ten seconds.
    time.sleep(15)
    galaxy.site.sandbox("start-ctld")
    through.open()
    assert (through.end(), during.end()) == ("ok", "ok")
    until(lambda: not in_slurm(galaxy, cancelled), pause=1)
    assert "the Slurm controller can't be reached" in galaxy.log() and "answers again" in galaxy.log()


def check_a_restart(galaxy):
    good, real, goes_on = running(galaxy, "cluster", "real_user", "cluster")
    [bad] = running(galaxy, "cluster", status=5)
    galaxy.stop()
    for job in (good, real, bad):
        job.open()
    galaxy.start()
    assert [good.end(), real.end(), bad.end(), goes_on["state"]] == ["ok", "ok", "error", "running"]
    return goes_on


def check_a_submit_limit(galaxy, only_job):
    site = galaxy.site
    site.run("sacctmgr", "-i", "modify", "user", USER, "set", "MaxSubmitJobs=1")
    until(lambda: "MaxSubmitJobs=1(" in site.run("scontrol", "show", "assoc_mgr", f"users={USER}"), pause=1)
    one_more = GalaxyJob(galaxy, "cluster", is_open=True)
    until(lambda: "Job violates accounting/QOS policy" in site.log(), 120)
    only_job.open()
    assert (only_job.end(), one_more.end()) == ("ok", "ok")


def check_from_a_container(galaxy):
    """The portal has no Slurm. It gets what the page's image has, apart from the packages."""
    site, image = galaxy.site, example("portals.md", __file__, "dockerfile").replace("\\\n", "")
    site.run("sacctmgr", "-i", "modify", "user", USER, "set", "MaxSubmitJobs=-1")
    [goes_on] = running(galaxy, "cluster")
    galaxy.stop()
    site.sandbox("portal")
    install_library(site, "portal")
    for line in re.findall("^RUN (?!apt-get|useradd)(.*)", image, re.M):
        site.run("sh", "-c", line.replace("login1", "login2"), host="portal")
    galaxy.variables = [*re.findall("^ENV (.*)", image, re.M), *OWN_VARIABLES]
    galaxy.start("portal")
    good, bad = (GalaxyJob(galaxy, "cluster", status, is_open=True) for status in (0, 3))
    [by_administrator] = running(galaxy, "cluster")
    site.run("scancel", by_administrator["external_id"])
    goes_on.open()
    assert (good.output(), bad.end(), bad["exit_code"]) == (f"{USER} slots=2 mem=1024", "error", 3)
    assert (goes_on.end(), by_administrator.end()) == ("ok", "error")
    assert "cancelled by an administrator" in by_administrator.message()


def test_galaxy(galaxy):
    galaxy.start()
    galaxy.log_in(REAL_USER)
    too_long = GalaxyJob(galaxy, "one_minute")
    check_outcomes(galaxy)
    check_cancelling(galaxy)
    check_an_outage(galaxy)
    goes_on = check_a_restart(galaxy)
    assert (too_long.end(), "maximum allowed job run time" in too_long.message()) == ("error", True)
    check_a_submit_limit(galaxy, goes_on)
    check_from_a_container(galaxy)
