"""Puts the shared library and the command into the wheel.

Cargo builds them, unless DRMAA_WHEEL_FROM names a folder that has them already, such as target/release.
"""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CargoHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        built = Path(os.environ.get("DRMAA_WHEEL_FROM") or self.build()).resolve()
        # An editable install runs the package from the checkout, where it looks in target/release.
        if version != "editable":
            build_data["force_include"][str(built / "libdrmaa.so")] = "libdrmaa/lib/libdrmaa.so.1"
            build_data["force_include"][str(built / "drmaa")] = "libdrmaa/lib/drmaa"
        # The files need the C library of the machine that built them, or a later one, and no Python ABI.
        libc, release = platform.libc_ver()
        system = "manylinux_" + "_".join(release.split(".")[:2]) if libc == "glibc" else "linux"
        build_data["tag"] = f"py3-none-{system}_{platform.machine()}"
        build_data["pure_python"] = False

    def build(self) -> Path:
        if not shutil.which("cargo"):
            raise RuntimeError("building libdrmaa from source needs Rust, and cargo is not on PATH")
        target = Path(os.environ.get("CARGO_TARGET_DIR") or Path(self.root, "target")).resolve()
        subprocess.run(["cargo", "build", "--release", "--locked", "--target-dir", target], cwd=self.root, check=True)
        return target / "release"
