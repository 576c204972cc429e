"""The packaged archive, unpacked in a clean folder, and the projects that use it.

Programs run against the stand-in driver, which computes nothing and reports each launch.
"""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import CUDA_INCLUDE_DIR, FUSEC, GRAPH, ROOT, CommandTest, safetensors

PROJECT = """\
cmake_minimum_required(VERSION 3.22)
project(app CXX)
find_package(fusec REQUIRED)
fusec_add_library(kernels GRAPHS g.fuse "in put/table.fuse" ARCHS 80 OPTIONS -D M=${ROWS})
"""
TABLE = 'symbol M\ny = constant("w é.safetensors", w)\noutput y'

workspace = tempfile.TemporaryDirectory(prefix="fusec install ")
PREFIX = Path(workspace.name) / "prefix"
DRIVER = Path(workspace.name) / "driver"


def setUpModule() -> None:
    unittest.addModuleCleanup(workspace.cleanup)
    packages = Path(workspace.name) / "packages"
    config = FUSEC.parents[1] / "CPackConfig.cmake"
    subprocess.run(["cpack", "--config", config, "-G", "TGZ", "-B", packages], check=True)
    (archive,) = packages.glob("*.tar.gz")
    PREFIX.mkdir()
    subprocess.run(["tar", "-xf", archive, "--strip-components=1"], cwd=PREFIX, check=True)
    shutil.rmtree(packages)

    DRIVER.mkdir()
    sources = [ROOT / "test/support/FakeDriver.c", ROOT / "test/support/FakeProgram.c"]
    flags = ["-shared", "-fPIC", f"-I{CUDA_INCLUDE_DIR}", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["cc", *flags, *sources, "-o", DRIVER / "libcuda.so.1"], check=True)
    (DRIVER / "libcuda.so").symlink_to("libcuda.so.1")


class Installed(CommandTest):
    def run_command(self, *command: str | Path) -> str:
        environment = {
            "PATH": f"{PREFIX / 'bin'}:{os.environ['PATH']}",
            "CUDA_HOME": str(CUDA_INCLUDE_DIR.parent),
            **dict.fromkeys(["LIBRARY_PATH", "LD_LIBRARY_PATH", "CMAKE_LIBRARY_PATH"], str(DRIVER)),
        }
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self.assertEqual(result.returncode, 0, result.stdout)
        return result.stdout

    def copy_sample(self) -> None:
        shutil.copytree(PREFIX / "share/doc/fusec/samples/project", self.folder, dirs_exist_ok=True)

    def write_table(self) -> Path:
        self.write("in put/table.fuse", TABLE)
        tensors = self.folder / "in put/w é.safetensors"
        tensors.write_bytes(safetensors("w", b"\x07"))
        return tensors

    def test_nothing_names_the_checkout(self) -> None:
        for path in [*PREFIX.glob("bin/*"), *PREFIX.glob("lib/cmake/fusec/*")]:
            for folder in [ROOT / ".deps", ROOT / "cmake", FUSEC.parent]:
                self.assertFalse(bytes(folder) in path.read_bytes(), f"{path} names {folder}")

    def test_man_pages_have_every_flag(self) -> None:
        for tool in ["fusec", "fusec-run"]:
            flags = re.findall(r"(?m)^  (-[\w-]+)", self.run_command(tool, "--help"))
            page = (PREFIX / f"share/man/man1/{tool}.1").read_text().replace("\\-", "-")
            self.assertIn("--arch", flags)
            self.assertEqual(re.findall(r"(?m)^\.B (-[\w-]+)", page), flags)

    def test_cmake_sample(self) -> None:
        self.copy_sample()
        self.run_command("cmake", "-S", ".", "-B", "build")
        self.run_command("cmake", "--build", "build")
        self.assertIn("launch fusec_rmsnorm_", self.run_command("build/app"))

    def test_makefile_sample(self) -> None:
        self.copy_sample()
        self.run_command("make")
        self.assertIn("launch fusec_rmsnorm_", self.run_command("build/app"))
        self.run_command("make", "--question")

    def test_tutorial(self) -> None:
        page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
        for name in ["rmsnorm.fuse", "main.c"]:
            text = (ROOT / "samples/project" / name).read_text(encoding="utf-8")
            self.assertIn(f"\n{text}```", page)
            self.write(name, text)
        commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.S))
        self.assertIn("launch fusec_rmsnorm_", self.run_command("sh", "-ec", commands))

    def check_rebuilds(self, generator: str) -> None:
        def compiled() -> list[str]:
            output = self.run_command("cmake", "--build", "b u")
            return sorted(set(re.findall(r"Compiling the graph (\w+)", output)))

        tensors = self.write_table()
        self.write("CMakeLists.txt", PROJECT)
        self.run_command("cmake", "-S", ".", "-B", "b u", "-G", generator, "-DROWS=8")
        self.assertEqual(compiled(), ["g", "table"])
        self.assertEqual(compiled(), [])
        tensors.touch()
        self.assertEqual(compiled(), ["table"])
        self.write("in put/table.fuse", GRAPH)
        tensors.unlink()
        self.assertEqual(compiled(), ["table"])
        (PREFIX / "bin/fusec").touch()
        self.assertEqual(compiled(), ["g", "table"])
        self.run_command("cmake", "b u", "-DROWS=16")
        self.assertEqual(compiled(), ["g", "table"])
        self.assertIn("f32[16, 64]", self.read("b u/kernels.fusec/g.h"))

    def test_cmake_takes_its_own_spellings_of_architectures(self) -> None:
        project = PROJECT.split("fusec_add_library")[0]
        library = 'fusec_add_library(kernels GRAPHS g.fuse ARCHS "${ARCHS}" 75-virtual)\n'
        self.write("CMakeLists.txt", project + library)
        self.run_command("cmake", "-S", ".", "-B", "b", "-DARCHS=80-real;90a")
        self.run_command("cmake", "--build", "b")
        manifest = self.read("b/kernels.fusec/g.manifest.json")
        self.assertEqual(re.findall(r'"sm_(\d+)"', manifest), ["75", "80", "90"])

    def test_cmake_passes_over_an_old_toolkit(self) -> None:
        self.write("old/include/cuda.h", "#define CUDA_VERSION 11080\n")
        self.copy_sample()
        homes = [f"CUDA_HOME={self.folder}/old", f"CUDA_PATH={CUDA_INCLUDE_DIR.parent}"]
        self.run_command("env", *homes, "cmake", "-S", ".", "-B", "b")
        self.assertIn(f"INCLUDE_DIR:PATH={CUDA_INCLUDE_DIR}\n", self.read("b/CMakeCache.txt"))

    def test_cmake_keeps_a_users_file(self) -> None:
        self.write("kernels.fusec/g.c", "int mine;\n")
        self.write_table()
        self.write("CMakeLists.txt", PROJECT)
        self.run_command("cmake", ".", "-DROWS=8")
        with self.assertRaisesRegex(AssertionError, "fusec did not write"):
            self.run_command("cmake", "--build", ".")
        self.assertEqual(self.read("kernels.fusec/g.c"), "int mine;\n")

    def test_cmake_rebuilds_with_make(self) -> None:
        self.check_rebuilds("Unix Makefiles")

    @unittest.skipUnless(shutil.which("ninja"), "needs Ninja")
    def test_cmake_rebuilds_with_ninja(self) -> None:
        self.check_rebuilds("Ninja")

    def check_depfile(self, tool: str) -> None:
        tensors = self.write_table()
        self.assertIn("-MD", self.run_command(tool))
        self.assertNotIn("-MD", self.run_command(tool))
        os.utime(self.folder / "k 1.h", (0, tensors.stat().st_mtime - 1))
        self.assertIn("-MD", self.run_command(tool))
        self.write("in put/table.fuse", GRAPH)
        tensors.unlink()
        self.assertIn("-MD", self.run_command(tool))

    def test_depfile_with_make(self) -> None:
        rule = 'k\\ 1.h:\n\tfusec "in put/table.fuse" -o "$@" -MD -MP\n'
        self.write("Makefile", rule + "-include k\\ 1.d\n")
        self.check_depfile("make")

    @unittest.skipUnless(shutil.which("ninja"), "needs Ninja")
    def test_depfile_with_ninja(self) -> None:
        rule = "rule fusec\n  command = fusec $in -o $out -MD -MF k.d\n  depfile = k.d\n"
        self.write("build.ninja", rule + "build k$ 1.h: fusec in$ put/table.fuse\n")
        self.check_depfile("ninja")
