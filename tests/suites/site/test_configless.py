"""A login node that has no /etc/slurm, and fetches the configuration from the controller."""

import os
from pathlib import Path

import pytest

from harness import run
from harness.drmaa1 import refusal

pytestmark = pytest.mark.site

# It marks the jobs that it lets through.
PLUGIN = r"""
#include <slurm/spank.h>
#include <stdlib.h>
SPANK_PLUGIN(gate, 1)
int slurm_spank_init_post_opt(spank_t spank, int count, char **args) {
    if (spank_context() != S_CTX_ALLOCATOR) return 0;
    return getenv("GATE_CLOSED") ? -1 : setenv("GATE_PASSED", "yes", 1);
}
"""


@pytest.mark.parametrize("contact", [None, "slurm:transport=commands"], ids=["default", "commands"])
def test_a_spank_plugin_is_never_bypassed(new_site, connect, contact):
    Path("etc").mkdir()
    run("cc", "-shared", "-fPIC", "-o", "etc/gate.so", "-x", "c", "-", input=PLUGIN)
    Path("etc/plugstack.conf").write_text("required /srv/etc/gate.so\n")

    def submit():
        assert not Path("/etc/slurm").exists() and "SLURM_CONF" not in os.environ
        session = connect(contact)
        assert session.wait(session.run("/bin/sh", "-c", 'echo "$GATE_PASSED"', output_path=":out")).end == 0
        assert Path("out").read_text() == "yes\n"
        os.environ["GATE_CLOSED"] = "1"
        refusal(session.run, "/bin/true")

    new_site(configless=True, files="etc").call(submit, host="login2")
