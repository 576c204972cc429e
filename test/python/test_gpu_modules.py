"""The calls that a module on a GPU makes of its stub, here one that is built for the emulator."""

import contextlib
import functools
import os
import unittest
import weakref
from unittest import mock

import fusec
import torch
from fusec import gpu, program, stub, toolchain, weights
from fusec.binding import bind
from safetensors.torch import save_file
from support import TestCase, assert_close

DEVICE = torch.device("cpu")
GRAPH = """
weight a: f32[4]
weight b: f32[4]
state sums: f32[n, 4]
entry add
input state: f32[4]
input row: i64
sums[row] += state * a + exp(b)
entry read
y = cumsum(sums, 0)
output y
"""


@unittest.skipUnless(os.environ.get("FUSEC_EMULATOR"), "needs libfusec-emulator.so")
class GpuModuleTest(TestCase):
    def setUp(self):
        super().setUp()
        folder = os.environ["FUSEC_EMULATOR"]
        library = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lfusec-emulator"]
        for owner, name, value in [
            (program, "link_stub", functools.partial(toolchain.link_stub, extra=library)),
            (stub, "driver", mock.Mock()),
            (gpu, "driver", mock.Mock()),
            (gpu, "primary_context", mock.Mock()),
            (torch.cuda, "get_device_capability", lambda _: (9, 0)),
            (torch.cuda, "device", contextlib.nullcontext),
            (torch.cuda, "synchronize", mock.Mock()),
            (torch._C, "_cuda_getDevice", lambda: DEVICE.index),
            (torch._C, "_cuda_getCurrentRawStream", lambda _: 0),
        ]:
            self.enterContext(mock.patch.object(owner, name, value, create=True))
        (self.folder / "g.fuse").write_text(GRAPH)
        self.program = program.Program(
            program.read_graph(self.folder / "g.fuse"), ["--for-emulator"]
        )
        self.weights = {"a": torch.randn(4), "b": torch.randn(4, dtype=torch.float64)}

    def check(self, source):
        """Two states share one launch. Gives the module."""
        prepared, x = weights.GpuWeights(self.program, source, DEVICE), torch.randn(4)
        step = x * self.weights["a"] + self.weights["b"].float().exp()
        layout = self.program.manifest["state"]
        first, second = (fusec.State(layout, DEVICE, None, {"n": 2}) for _ in range(2))
        add, read = (
            prepared.launch(entry, bind(entry, values, first.sizes, DEVICE), first)
            for entry, values in zip(
                self.program.manifest["entries"].values(), [[x, 1], []], strict=True
            )
        )
        for state in first, second, second:
            add([x, 1], None, state)
        assert_close(read([], None, first), [torch.stack([0 * step, step])])
        assert_close(read([], None, second), [torch.stack([0 * step, 2 * step])])
        return prepared

    def test_tensors_are_borrowed_until_the_module_goes(self):
        prepared = self.check(self.weights)
        storages = {name: weakref.ref(x.untyped_storage()) for name, x in self.weights.items()}
        self.weights.clear()
        self.assertEqual([name for name, storage in storages.items() if storage()], ["a"])
        del prepared
        self.assertIsNone(storages["a"]())

    def test_a_checkpoint_is_read_by_the_stub(self):
        save_file(self.weights, self.folder / "model.safetensors")
        self.check(self.folder)
        save_file({"a": self.weights["a"]}, self.folder / "model.safetensors")
        with self.assertRaisesRegex(fusec.Error, "'b' is missing"):
            self.check(self.folder)
