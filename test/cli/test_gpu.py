"""Builds test/gpu against generated stubs and runs it. Without a GPU, it is only compiled."""

import ctypes
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import CUDA_INCLUDE_DIR, FUSEC, ROOT, CommandTest

SOURCES = ROOT / "test/gpu"
GRAPHS = sorted(SOURCES.glob("*.fuse"))
CC = ["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-I.", f"-isystem{CUDA_INCLUDE_DIR}"]
SKIPPED = 77


def gpu_architecture() -> int:
    """Such as 90, or 0 without a GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    major, minor = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) == 0:
        driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    return 10 * major.value + minor.value


SM = gpu_architecture()


class Sources(CommandTest):
    def test_compile(self) -> None:
        for graph in GRAPHS:
            self.fusec(graph, "-o", f"{graph.stem}.h")
        subprocess.run([*CC, "-fsyntax-only", SOURCES / "Main.c"], cwd=self.folder, check=True)


class GpuProgram(unittest.TestCase):
    architecture: int
    folder: Path

    @classmethod
    def setUpClass(cls) -> None:
        directory = tempfile.TemporaryDirectory()
        cls.addClassCleanup(directory.cleanup)
        cls.folder = Path(directory.name)

        def run(*command: str | Path) -> None:
            subprocess.run(command, cwd=cls.folder, check=True)

        def build_stub(graph: Path) -> str:
            run(FUSEC, graph, "-o", f"{graph.stem}.c", f"--arch=sm_{cls.architecture}")
            run(*CC, "-O1", "-c", f"{graph.stem}.c")
            return f"{graph.stem}.o"

        with ThreadPoolExecutor() as pool:
            stubs = list(pool.map(build_stub, GRAPHS))
        lib = CUDA_INCLUDE_DIR.parent / "lib64"
        libraries = ["-pthread", "-l:libcuda.so.1", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lcublasLt"]
        run(*CC, "-O3", "-march=native", SOURCES / "Main.c", *stubs, *libraries)

    def check(self, scenario: str) -> None:
        status = subprocess.run([self.folder / "a.out", scenario]).returncode
        if status == SKIPPED:
            self.skipTest("the GPU has too little memory")
        self.assertEqual(status, 0)


@unittest.skipUnless(SM, "needs a GPU")
class Cubins(GpuProgram):
    architecture = SM

    def test_a_workspace_full_of_garbage(self) -> None:
        self.check("workspace")

    def test_eight_threads_on_eight_streams(self) -> None:
        self.check("threads")

    def test_two_contexts(self) -> None:
        self.check("contexts")

    def test_capture_and_replay(self) -> None:
        self.check("capture")

    def test_a_replay_draws_afresh(self) -> None:
        self.check("random")

    def test_a_loop_that_data_ends(self) -> None:
        self.check("loop")

    def test_tensors_past_32_bits(self) -> None:
        self.check("large")

    def test_back_to_back_launches_and_print_their_host_time(self) -> None:
        self.check("time")


@unittest.skipUnless(SM >= 90, "needs a GPU of sm_90 or newer")
class OlderPtx(GpuProgram):
    architecture = 80

    def test_compressed(self) -> None:
        self.assertRegex((self.folder / "mixed.c").read_text(), r"ptx_sm80\[\] = \{\n0x\w*ba55ed50")
        self.check("workspace")

    def test_plain(self) -> None:
        self.check("random")
