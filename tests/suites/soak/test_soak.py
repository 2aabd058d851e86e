import os
import sys

from harness import ROOT, run


def test_a_short_soak():
    """It lasts until each kind of fault has struck once."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    report = run(sys.executable, "-m", "harness.soak", "--jobs", "100", env=environment, cwd=ROOT)
    assert "ended as intended" in report
