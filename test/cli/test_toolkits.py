"""--arch, and the choice among CUDA toolkits, with stand-ins for toolkits and GPUs."""

import os
import re
import struct
import subprocess

from harness import CUDA_INCLUDE_DIR, CommandTest

PTXAS = """\
#!/bin/sh
[ "$1" = --version ] && echo "Cuda compilation tools, release {release}, V{release}.1" && exit
echo "ptxas {release} ran: $*"
exit 1
"""

DRIVER = """\
static const int gpus[] = {GPUS};
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = sizeof gpus / sizeof *gpus; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == 75 ? gpus[device] / 10 : gpus[device] % 10;
  return 0;
}
"""


class ToolkitTest(CommandTest):
    def toolkit(self, release: str) -> str:
        self.write(f"{release}/bin/ptxas", PTXAS.format(release=release)).chmod(0o755)
        return str(self.folder / release)


class Architectures(ToolkitTest):
    def targets(self, *arguments: str, **options: object) -> list[int]:
        plans = self.fusec("g.fuse", "--print-after=schedule", "-o", "k.h", *arguments, **options)
        return [int(sm) for sm in re.findall(r"plan g for sm_(\d+)", plans.stderr)]

    def with_gpus(self, gpus: str) -> dict[str, str]:
        flags = ["-shared", "-fPIC", f"-DGPUS={gpus}", "-o", self.folder / "libcuda.so.1"]
        subprocess.run(["cc", *flags, self.write("driver.c", DRIVER)], check=True)
        return {**os.environ, "LD_LIBRARY_PATH": str(self.folder)}

    def test_spellings(self) -> None:
        for name in ["86", "86-real", "86-virtual", "sm_86", "compute_86", "86;"]:
            self.assertEqual(self.targets("--arch", name), [86])
        for name in ["100a", "100f", "sm_100a", "100a-real", "compute_100f"]:
            self.assertEqual(self.targets("--arch", name), [100])
        self.assertEqual(self.targets("--arch=90a;80-real,75", "--arch=90-virtual"), [75, 80, 90])

    def test_bad_spellings(self) -> None:
        for name in ["70", "91", "90b", "90-", "sm_", "sm_compute_90", "native-real"]:
            message = self.fusec("g.fuse", "--arch", f"80;{name}", status=2).stderr
            self.assertIn(f"unsupported architecture '{name}'", message)
        self.assertIn("--arch needs a value", self.fusec("g.fuse", "--arch=;", status=2).stderr)

    def test_all_are_those_that_the_toolkit_knows(self) -> None:
        for name, release, expected in [
            ("all", "12.1", [75, 80, 86, 87, 89, 90]),
            ("all", "12.8", [75, 80, 86, 87, 89, 90, 100, 101, 120]),
            ("all-major", "12.6", [75, 80, 90]),
            ("all-major", "13.0", [75, 80, 90, 100, 110, 120]),
        ]:
            targets = self.targets("--arch", name, "--cuda-path", self.toolkit(release))
            self.assertEqual(targets, expected)

    def test_all_assemble(self) -> None:
        self.fusec("g.fuse", "--arch=all", "-o", "k.c", "--cuda-path", CUDA_INCLUDE_DIR.parent)

    def test_native(self) -> None:
        for gpus, release, expected in [
            ("89", "13.0", [89]),
            ("90,70,86,90", "13.0", [86, 90]),
            ("150", "13.0", [121]),
            ("120", "12.6", [90]),
        ]:
            flags = ["--arch=native", "--cuda-path", self.toolkit(release)]
            self.assertEqual(self.targets(*flags, env=self.with_gpus(gpus)), expected)

    def test_native_without_a_gpu_that_will_do(self) -> None:
        for gpus, cause in [("", "finds no GPU"), ("70", "finds only sm_70")]:
            result = self.fusec("g.fuse", "--arch=native", status=2, env=self.with_gpus(gpus))
            self.assertIn(cause, result.stderr)


class Releases(ToolkitTest):
    def message(self, *arguments: str, **environment: str) -> str:
        return self.fusec("g.fuse", *arguments, status=1, env=environment).stderr

    def test_only_a_ptxas_that_can_split_is_asked_to(self) -> None:
        for release, splits in [("12.1", False), ("12.6", False), ("12.8", True), ("13.0", True)]:
            message = self.message("--cuda-path", self.toolkit(release))
            self.assertIn(f"ptxas {release} ran", message)
            self.assertEqual("--split-compile" in message, splits)

    def test_fatbins_have_the_compression_that_old_drivers_read(self) -> None:
        self.fusec("g.fuse", "-o", "k.fatbin", "--emit=fatbin")
        fatbin, start, flags = self.files()["k.fatbin"], 16, {}
        while start < len(fatbin):
            kind, header, size, bits = struct.unpack_from("<HxxIQ24xQ", fatbin, start)
            flags[kind] = bits
            start += header + size
        ptx, lz4, zstd = 1, 0x2000, 0x8000
        self.assertEqual(flags[ptx] & (lz4 | zstd), lz4)

    def test_the_first_that_will_do_is_taken(self) -> None:
        path = ":".join(f"{self.toolkit(release)}/bin" for release in ["12.0", "12.4", "12.9"])
        environment = {"CUDA_HOME": self.toolkit("11.8"), "PATH": path}
        self.assertIn("ptxas 12.4 ran", self.message(**environment))
        self.assertIn("ptxas 12.9 ran", self.message("--arch=80,120", **environment))

    def test_none_will_do(self) -> None:
        for release, arch, cause in [
            ("12.0", "90", "is from CUDA 12.0, but fusec needs CUDA 12.1 or later"),
            ("12.6", "120", "is from CUDA 12.6, but sm_120 needs CUDA 12.8 or later"),
            ("13.1", "101", "is from CUDA 13.1, but CUDA 13.0 dropped sm_101"),
        ]:
            self.assertIn(cause, self.message("--arch", arch, "--cuda-path", self.toolkit(release)))
