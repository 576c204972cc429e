"""fusec-run, and the C that fusec writes for a sample."""

import json
import os
import struct
import subprocess
from typing import Any

from harness import ROOT, CommandTest

CUDA_INCLUDE_DIR = os.environ.get("CUDA_INCLUDE_DIR", "/usr/local/cuda/include")

STRIDED = """\
input x: f32[M, 2] with strides=[1, M + 3]
input scale: f64
x += 1
y = x * scale
output y with strides=[5, 2]
"""


class RunTest(CommandTest):
    def write_x(self, values: list[float]) -> None:
        entry = {
            "dtype": "F32",
            "shape": [len(values) // 2, 2],
            "data_offsets": [0, 4 * len(values)],
        }
        header = json.dumps({"x": entry}).encode()
        data = struct.pack(f"<{len(values)}f", *values)
        (self.folder / "in.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)

    def read_outputs(self) -> dict[str, list[Any]]:
        contents = (self.folder / "out.safetensors").read_bytes()
        end = 8 + struct.unpack_from("<Q", contents)[0]
        return {
            name: memoryview(contents[end:][slice(*entry["data_offsets"])]).cast("f").tolist()
            for name, entry in json.loads(contents[8:end]).items()
        }

    def test_tensors_go_in_logical_order_on_each_device(self) -> None:
        self.write("g.fuse", STRIDED)
        self.write_x([1, 2, 3, 4, 5, 6])
        files = ["--inputs", "in.safetensors", "--outputs", "out.safetensors"]
        for device in ("reference", "emulator"):
            with self.subTest(device):
                summary = self.fusec_run("g.fuse", *files, "--scalar=scale=2", "--device", device)
                self.assertIn(f"device: {device}\nsizes: M=3\n", summary)
                expected = {"x": [2, 3, 4, 5, 6, 7], "y": [4, 6, 8, 10, 12, 14]}
                self.assertEqual(self.read_outputs(), expected)

    def test_a_failed_run_writes_nothing(self) -> None:
        self.write("in.safetensors", "not tensors")
        before = self.files()
        files = ["--inputs", "in.safetensors", "--outputs", "out.safetensors"]
        self.assertIn("not a safetensors file", self.fusec_run("g.fuse", *files, status=1))
        self.assertIn("needs an integer", self.fusec_run("g.fuse", "--size", "M=x", status=2))
        self.assertEqual(self.files(), before)

    def test_a_batch_answers_each_line(self) -> None:
        good = ["g.fuse", "--device", "emulator", "--size", "M=3", "--all-variants", "--misalign"]
        lines = [["missing.fuse"], ["g.fuse", "--help"], {"a": 1}, ["-"], good]
        text = "".join(json.dumps(line) + "\n" for line in lines)
        answers = [json.loads(line) for line in self.fusec_run("--batch", input=text).splitlines()]
        self.assertEqual([answer["status"] for answer in answers], [1, 2, 2, 2, 0])
        self.assertEqual(answers[-1]["launches"], 1)
        self.assertIn("check: passed", answers[-1]["message"])

    def test_the_c_sample_compiles_cleanly(self) -> None:
        self.fusec(ROOT / "samples/add_rmsnorm.json", "-o", "kernel.cubin")
        strict = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-I.", "-isystem", CUDA_INCLUDE_DIR]
        for command in (
            ["cc", "-std=c99", "kernel.c", str(ROOT / "samples/c/add_rmsnorm_main.c")],
            ["c++", "-x", "c++", "kernel.c"],
        ):
            subprocess.run([*command, *strict, "-c"], cwd=self.folder, check=True)
