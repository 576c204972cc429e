"""The choice among CUDA toolkits, with stand-ins for them."""

import os
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

import fusec
from fusec import toolchain


class Toolkits(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        patches: list[Any] = [
            mock.patch.dict(os.environ, CUDA_HOME=f"{self.folder}/home", CUDA_PATH="", PATH="/no"),
            mock.patch.object(sys, "path", [str(self.folder)]),
            mock.patch.object(toolchain, "SYSTEM_TOOLKITS", [self.folder / "system"]),
        ]
        for patch in patches:
            patch.start()
            self.addCleanup(patch.stop)

    def toolkit(self, name: str, major: int, minor: int, *headers: str) -> Path:
        root = self.folder / name
        for part in ["include", "bin"]:
            (root / part).mkdir(parents=True)
        for header in ["cuda.h", *headers]:
            (root / "include" / header).write_text(f"#define CUDA_VERSION {major}0{minor}0\n")
        (root / "bin/ptxas").write_text(
            f"#!/bin/sh\necho release {major}.{minor}, in {name}\nexit 1\n"
        )
        (root / "bin/ptxas").chmod(0o755)
        return root

    def check_ptxas(self, arch: str, name: str) -> None:
        graph = "input x: f32[4]\ny = x + 1\noutput y"
        with self.assertRaisesRegex(fusec.CompileError, f"in {name}"):
            toolchain.run_tool(toolchain.find_program("fusec"), "-", "--arch", arch, stdin=graph)

    def test_an_old_toolkit_gives_way_to_the_wheels(self) -> None:
        self.toolkit("home", 11, 8)
        with self.assertRaisesRegex(fusec.CompileError, "no cuda.h of CUDA 12.1 or later"):
            toolchain.find_cuda()
        wheels = self.toolkit("nvidia/cu13", 13, 0)
        self.assertEqual(toolchain.find_cuda(), wheels)
        self.check_ptxas("sm_90", "nvidia/cu13")

    def test_the_wheels_supply_only_what_the_system_lacks(self) -> None:
        system = self.toolkit("system", 12, 1)
        wheels = self.toolkit("nvidia/cu13", 13, 0, "cublasLt.h")
        self.assertEqual(toolchain.find_cuda(), system)
        self.assertEqual(toolchain.find_cuda("cublasLt.h"), wheels)
        self.check_ptxas("sm_90", "system")
        self.check_ptxas("sm_120", "nvidia/cu13")
