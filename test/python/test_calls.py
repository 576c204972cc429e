"""Custom ops and collectives, through stubs that run in the emulator."""

import contextlib
import ctypes
import dataclasses
import functools
import os
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import fusec
import torch
import torch.distributed as dist
from fusec import callees, gpu, program, stub, toolchain
from fusec.binding import bind
from support import TestCase, assert_close
from torch.distributed import _functional_collectives as collectives
from torch.export import Dim
from torch.testing._internal.distributed.fake_pg import FakeStore

DEVICE = torch.device("cpu", 0)
FAKE_NCCL = Path(__file__).parents[1] / "support/nccl"


@torch.library.custom_op("tests::window", mutates_args=())
def window(
    xs: list[torch.Tensor],
    bias: torch.Tensor | None,
    start: int,
    mode: str,
    scale: float = 2.0,
    *,
    flips: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    if mode not in ("sum", "amax"):
        raise ValueError(f"no mode {mode}")
    y = torch.cat(xs)[start:] * scale + (0 if bias is None else bias)
    return y.flip(0) if flips else y, getattr(y, mode)(1).double()


@window.register_fake
def _(xs, bias, start, mode, scale=2.0, *, flips=False):
    y = xs[0].new_empty(sum(x.shape[0] for x in xs) - start, xs[0].shape[1])
    return y, y.new_empty(y.shape[0], dtype=torch.float64)


@torch.library.custom_op("tests::clear", mutates_args=["x"])
def clear(x: torch.Tensor) -> None:
    x.zero_()


def whole_model(x, up, down):
    y = x + torch.relu(x @ up.T) @ down.T
    return y, y.sum(0), (y > 4).any(0)


def one_rank(x, up, down):
    """It has some of the tokens, and some of the hidden units."""
    group = dist.group.WORLD
    hidden = torch.relu(collectives.all_gather_tensor(x, 0, group) @ up.T)
    y = x + collectives.reduce_scatter_tensor(hidden @ down.T, "sum", 0, group)
    return y, *(collectives.all_reduce(z, "sum", group) for z in (y.sum(0), (y > 4).any(0)))


@unittest.skipUnless(os.environ.get("FUSEC_EMULATOR"), "needs libfusec-emulator.so")
class CallsTest(TestCase):
    def setUp(self):
        super().setUp()
        folder, nccl = os.environ["FUSEC_EMULATOR"], self.folder / "nccl.so"
        toolchain.run_tool("cc", "-shared", "-fPIC", FAKE_NCCL / "FakeNccl.c", "-o", nccl)
        self.nccl = ctypes.CDLL(str(nccl))
        libraries = [
            f"-I{FAKE_NCCL}",
            nccl,
            f"-L{folder}",
            f"-Wl,-rpath,{folder}",
            "-lfusec-emulator",
        ]
        for owner, name, value in [
            (program, "link_stub", functools.partial(toolchain.link_stub, extra=libraries)),
            (stub, "driver", mock.Mock()),
            (stub, "nccl", mock.Mock()),
            (gpu, "driver", mock.Mock()),
            (gpu, "primary_context", mock.Mock()),
            (torch.cuda, "device", contextlib.nullcontext),
            (torch._C, "_cuda_getDevice", lambda: DEVICE.index),
            (torch._C, "_cuda_getCurrentRawStream", lambda _: 0),
        ]:
            self.enterContext(mock.patch.object(owner, name, value, create=True))

    def prepare(self, exported, values):
        """A launch on a module of its own."""
        built = program.Program(exported.graph, ["--for-emulator"])
        binding = dataclasses.replace(
            bind(built.manifest, values, {}, None), device=torch.device(str(DEVICE))
        )
        module = stub.Stub(built.library("sm_90"), built.manifest)
        return functools.partial(gpu.GpuLaunch(module, built.manifest, binding), values, None)

    def test_a_custom_op_gets_its_arguments_back(self):
        def function(x, bias):
            y, total = window([x.sin(), x.T.exp().T], None, x.shape[0] - 1, "sum", flips=True)
            return window([y + 1], bias, 0, "amax", 0.5)[1] - total

        dims = [{0: Dim("n", min=1)}, None]
        exported = fusec.export(function, (torch.randn(4, 3), torch.randn(3)), dynamic_shapes=dims)
        for n in 1, 6:
            values = [torch.randn(n, 3), torch.randn(3)]
            assert_close(self.prepare(exported, values)(), [function(*values)], atol=1e-5, rtol=0)

    def test_what_an_op_raises_reaches_the_caller(self):
        x = torch.randn(2, 3)
        exported = fusec.export(lambda x: window([x], None, 0, "médian")[0], (x,))
        with self.assertRaisesRegex(ValueError, "no mode médian"):
            self.prepare(exported, [x])()

    def test_an_op_that_writes_is_refused(self):
        with self.assertRaisesRegex(fusec.UnsupportedError, "tests.clear.*cannot write"):
            fusec.export(lambda x: clear(x), (torch.randn(2),))

    def test_two_ranks_agree_with_the_whole_model(self):
        x, up, down = torch.randn(10, 16), torch.randn(24, 16) / 4, torch.randn(16, 24) / 4
        shards = [
            [part.contiguous() for part in parts]
            for parts in zip(x.chunk(2), up.chunk(2), down.chunk(2, 1), strict=True)
        ]
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
        self.addCleanup(dist.destroy_process_group)
        examples, dims = (torch.randn(3, 16), *shards[0][1:]), [{0: Dim("n")}, None, None]
        exported = fusec.export(one_rank, examples, dynamic_shapes=dims)

        communicators = (ctypes.c_void_p * 2)()
        self.nccl.ncclCommInitAll(communicators, 2, None)
        launches = [self.prepare(exported, shard) for shard in shards]
        ranks = {id(each.func.device): rank for rank, each in enumerate(launches)}
        self.assertEqual(len(ranks), 2)

        def communicator_of(group, device):
            self.assertEqual(group, dist.group.WORLD.group_name)
            return communicators[ranks[id(device)]]

        pool = self.enterContext(ThreadPoolExecutor(2))
        with mock.patch.object(callees, "communicator_of", communicator_of):
            results = list(pool.map(lambda launch: launch(), launches))
        y, *totals = whole_model(x, up, down)
        assert_close(results, [[rows, *totals] for rows in y.chunk(2)])


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class GpuCallsTest(TestCase):
    def test_a_custom_op(self):
        def function(x):
            return window([x.sin()], None, 1, "sum")[0] + 1

        x = torch.randn(4, 3, device="cuda")
        assert_close(fusec.compile(fusec.export(function, (x,)))(x), function(x))

    def test_nccl_with_one_rank(self):
        device, store = torch.device("cuda", 0), dist.HashStore()
        dist.init_process_group("nccl", store=store, rank=0, world_size=1, device_id=device)
        self.addCleanup(dist.destroy_process_group)
        values = tuple(torch.randn(*s, device=device) / 2 for s in [(10, 16), (24, 16), (16, 24)])
        assert_close(fusec.compile(fusec.export(one_rank, values))(*values), whole_model(*values))
