import contextlib
import os

import pytest

from harness.sshd import LoginNode


@pytest.fixture
def new_login_node(slurm, built, monkeypatch):
    """Starts an sshd in front of the cluster, with LoginNode's arguments. It is then the only way to Slurm."""
    monkeypatch.setenv("SLURM_CONF", os.devnull)
    monkeypatch.setenv("PATH", f"{built}:{os.environ['PATH']}")
    with contextlib.ExitStack() as nodes:

        def start(**keywords):
            node = nodes.enter_context(contextlib.closing(LoginNode(slurm, **keywords)))
            monkeypatch.setenv("DRMAA_CONTACT", node.contact)
            return node

        yield start


@pytest.fixture
def node(new_login_node):
    return new_login_node()
