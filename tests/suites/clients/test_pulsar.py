"""Real Pulsar's queued_drmaa manager, with the settings on the page for portal administrators."""

import json
import os
from pathlib import Path

import pytest

from harness import DATA, run, until
from harness.pages import example
from harness.portals import install_client

pytestmark = pytest.mark.site


def test_pulsar(site):
    install_client(site, "pulsar-venv", "pulsar-app==0.15.15")
    settings, program = example("portals.md", __file__), (DATA / "clients/pulsar_jobs.py").read_text()

    def work():
        Path("app.yml").write_text(settings)
        env = os.environ | {"DRMAA_LIBRARY_PATH": "/opt/libdrmaa/lib/libdrmaa.so.1"}
        assert json.loads(run("/srv/pulsar-venv/bin/python", "-c", program, env=env)) == {
            "success": ["complete", 0],
            "output": "slots=2\n",
            "failure": ["complete", 3],
            "killed": ["cancelled"],
            "after the restart": "running",
            "outlives a restart": ["complete", 5],
        }
        until(lambda: os.getcwd() not in run("squeue", "-h", "-o", "%Z"))

    site.call(work)
