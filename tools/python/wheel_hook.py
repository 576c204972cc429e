"""Puts fusec and fusec-run in the wheel: those in FUSEC_BINARIES, or else from a new build."""

import os
import re
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROGRAMS = ("fusec", "fusec-run")
OLDEST_GLIBC = 28  # That of PyTorch's own wheels: 2.28.


def platform_tag(folder: Path) -> str:
    """Names the newest glibc whose symbols the programs use, so that pip refuses an older one."""
    platform = sysconfig.get_platform().replace("-", "_")
    programs = b"".join((folder / name).read_bytes() for name in PROGRAMS)
    minors = [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)(?=[.\0])", programs)]
    if not minors:
        return platform
    return platform.replace("linux", f"manylinux_2_{max(OLDEST_GLIBC, *minors)}")


class ProgramsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = Path(os.environ.get("FUSEC_BINARIES") or self.build_programs())
        for name in PROGRAMS:
            build_data["force_include"][str(folder.resolve() / name)] = f"fusec/bin/{name}"
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag(folder)}")

    def build_programs(self) -> Path:
        self.scratch = tempfile.TemporaryDirectory()  # It lasts until the wheel is written.
        build, jobs = self.scratch.name, str(len(os.sched_getaffinity(0)))
        subprocess.run(
            ["cmake", "-S", self.root, "-B", build, "-DFUSEC_BUILD_TESTS=OFF"], check=True
        )
        subprocess.run(["cmake", "--build", build, "-j", jobs, "--target", *PROGRAMS], check=True)
        return Path(build, "bin")
