"""What a launch on a GPU tells the driver, with a stand-in for it and tensors on the CPU."""

import contextlib
import ctypes
import dataclasses
import struct
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

import fusec
import torch
from fusec import gpu, stub, toolchain
from fusec.backend import EMPTY_GRAPH
from fusec.binding import bind
from support import TestCase

STREAM = 0x5EA
GRAPH = """
input wanted: bool
input x: f32[M, N]
input scale: c128
y = where(wanted, rand_like(x), x) * scale
total = sum(x)
output y, total
"""


def load_c(library: Path, *arguments: str | Path) -> ctypes.CDLL:
    include = toolchain.find_cuda() / "include"
    toolchain.run_tool("cc", "-shared", "-fPIC", "-I", include, *arguments, "-o", library)
    return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


@unittest.skipIf(torch.cuda.is_available(), "the stand-in cannot share a process with the driver")
class GpuTest(TestCase):
    def setUp(self) -> None:
        super().setUp()
        here = Path(__file__).parent
        sources = [here / "recording_driver.c", here.parent / "support/FakeDriver.c"]
        self.driver = load_c(self.folder / "driver.so", "-I", here.parent / "support", *sources)
        self.driver.start_recording()
        replacements = [
            (stub, "driver", lambda: self.driver),
            (gpu, "driver", lambda: self.driver),
            (torch.cuda, "get_device_capability", lambda _: (9, 0)),
            (torch.cuda, "device", contextlib.nullcontext),
            (torch._C, "_cuda_getDevice", lambda: 0),
            (torch._C, "_cuda_getCurrentRawStream", lambda _: STREAM),
        ]
        for owner, name, value in replacements:
            patch = mock.patch.object(owner, name, value, create=True)
            patch.start()
            self.addCleanup(patch.stop)

    def launch(self, kernel: Any, values: list[Any], status: Any = None) -> tuple[Any, Any]:
        binding = bind(kernel.manifest, values, {}, torch.device("cpu"))
        on_gpu = dataclasses.replace(binding, device=torch.device("cpu", 0))
        launch = gpu.GpuLaunch(gpu.load(kernel.program, on_gpu.device), kernel.manifest, on_gpu)
        with mock.patch.object(launch.stub, "launch", wraps=launch.stub.launch) as spy:
            outputs = launch(values, status)
        return spy.call_args.args, outputs

    def test_a_launch_passes_every_field_on_the_current_stream(self) -> None:
        (self.folder / "g.fuse").write_text(GRAPH)
        kernel, x = fusec.compile(self.folder / "g.fuse"), torch.empty(1024, 1000)
        (args, workspace, _), (y, total) = self.launch(kernel, [True, x, 2 + 3j])
        self.assertEqual(ctypes.c_void_p.in_dll(self.driver, "last_stream").value, STREAM)
        self.assertEqual((y.shape, y.dtype, total.shape), (x.shape, torch.complex64, ()))
        self.assertNotEqual(workspace, 0)

        # The C compiler says what the struct holds.
        pointers = {"x": x, "y": y, "total": total}
        facts = [f"(uintptr_t)a->{name} == {t.data_ptr()}" for name, t in pointers.items()]
        facts += ["a->wanted", "a->scale[0] == 2", "a->scale[1] == 3", "a->device_offset"]
        facts += ["a->M == 1024", "a->N == 1000", f"sizeof *a == {len(args)}"]
        source = self.folder / "check.c"
        toolchain.run_tool(
            kernel.program.fusec,
            self.folder / "g.fuse",
            "--emit",
            "h",
            "-o",
            source.with_name("g.h"),
        )
        source.write_text(
            f'#include "g.h"\nint check(g_args *a) {{ return {" && ".join(facts)}; }}'
        )
        self.assertTrue(load_c(self.folder / "check.so", source).check(args))

        self.assertEqual(self.launch(fusec.compile(EMPTY_GRAPH), [])[1], [])

    def test_a_launch_passes_the_status(self) -> None:
        (self.folder / "g.fuse").write_text("input x: i64[3]\ny = index_select(x, 0, x)\noutput y")
        kernel = fusec.compile(self.folder / "g.fuse", ["--index-errors", "flag"])
        status = torch.zeros((), dtype=torch.int32)
        (args, _, _), _ = self.launch(kernel, [torch.arange(3)], status)
        (field,) = (f for f in kernel.manifest["fields"] if f["name"] == "device_status")
        self.assertEqual(struct.unpack_from("P", args, field["offset"]), (status.data_ptr(),))
