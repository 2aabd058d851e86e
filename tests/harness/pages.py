"""The examples in the docs, so that a test runs the very text that a reader sees."""

import re
from pathlib import Path

from . import ROOT


def example(page, test_file, language=r"\w+"):
    """The block of a page, in that language, that is marked as tested in that file."""
    marker = f"<!-- tested in {Path(test_file).resolve().relative_to(ROOT)} -->"
    [block] = re.findall(rf"{marker}\n```{language}\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.M | re.S)
    return block
