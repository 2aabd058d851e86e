"""Puts the shared library and the command into the wheel.

Cargo builds them, unless DRMAA_WHEEL_FROM names a folder that has them already, such as target/release. The Grid Engine
flavour is then taken too, from where scripts/install looks for it.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def glibc_releases(binary: Path) -> Iterator[tuple[int, int]]:
    """The releases of glibc whose symbols the binary requires."""
    with binary.open("rb") as file:
        for section in ELFFile(file).iter_sections("SHT_GNU_verneed"):
            for _, versions in section.iter_versions():
                for version in versions:
                    if release := re.match(r"GLIBC_(\d+)\.(\d+)", version.name.replace("ABI_DT_RELR", "2.36")):
                        yield int(release[1]), int(release[2])


class CargoHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        given = os.environ.get("DRMAA_WHEEL_FROM")
        built = Path(given or self.build()).resolve()
        binaries = {built / "libdrmaa.so": "libdrmaa.so.1", built / "drmaa": "drmaa"}
        if given and (flavour := built.parent / "gridengine" / built.name / "libdrmaa.so").exists():
            binaries[flavour] = "libdrmaa.so.1.0"
        # An editable install runs the package from the checkout, where it looks in target/release.
        if version != "editable":
            build_data["force_include"].update({str(file): f"libdrmaa/lib/{name}" for file, name in binaries.items()})
        if (licenses := built / "THIRD-PARTY-LICENSES").exists():
            build_data["extra_metadata"][str(licenses)] = licenses.name
        # The files need a C library, and no Python ABI.
        glibc = max((release for file in binaries for release in glibc_releases(file)), default=None)
        system = "manylinux_{}_{}".format(*glibc) if glibc else "linux"
        build_data["tag"] = f"py3-none-{system}_{platform.machine()}"
        build_data["pure_python"] = False

    def build(self) -> Path:
        if not shutil.which("cargo"):
            raise RuntimeError("building libdrmaa from source needs Rust, and cargo is not on PATH")
        target = Path(os.environ.get("CARGO_TARGET_DIR") or Path(self.root, "target")).resolve()
        subprocess.run(["cargo", "build", "--release", "--locked", "--target-dir", target], cwd=self.root, check=True)
        return target / "release"
