"""fusec.compile, its cache and the wheel's commands."""

import itertools
import os
import subprocess
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import fusec
import torch
from fusec import cache
from fusec.aten import to_raw
from fusec.tensor_files import to_safetensors
from support import DEVICE, TestCase, assert_close


class CompileTest(TestCase):
    def compile(self, text: str, *flags: str) -> Any:
        (self.folder / "g.fuse").write_text(text)
        return fusec.compile(self.folder / "g.fuse", flags)

    def test_sizes_come_from_shapes_scalars_and_keywords(self) -> None:
        kernel = self.compile(
            "input x: f32[2 * M + 1, n]\ninput n: i64\ninput scale: f64\n"
            "y = x * scale + M\nz = arange(K)\noutput y, z"
        )
        for rows, scale in ((5, 0.5), (1, float("inf"))):
            x = torch.randn(3, rows).t()
            assert_close(kernel(x, 3, scale=scale, K=4), (x * scale + rows // 2, torch.arange(4)))
        with self.assertRaisesRegex(fusec.RefusedError, "no value for K"):
            kernel(x, 3, 1.0)

    def test_a_symbol_may_have_dots(self) -> None:
        x = {"name": "x", "dtype": "f32", "shape": ["batch.size + 1"]}
        node = {"out": "y", "op": "mul", "args": ["x", "batch.size"]}
        kernel = fusec.compile({"inputs": [x], "nodes": [node], "outputs": ["y"]})
        self.assertEqual(kernel(torch.ones(3)).tolist(), [2, 2, 2])

    def test_bad_calls_are_named(self) -> None:
        kernel = self.compile("input a: f32[N]\ninput b: f32[K]\nc = a + b\noutput c")
        a = torch.ones(3)
        calls: list[tuple[Any, ...]] = [
            (TypeError, "not 1 inputs", a),
            (TypeError, "b must be a strided tensor", a, 2.0),
            (TypeError, "b must have the dtype torch.float32", a, a.double()),
            (fusec.RefusedError, r"b must have the shape \['K'\]", a, a[None]),
            (fusec.RefusedError, "add", a, torch.ones(4)),
            (fusec.RefusedError, "several devices", a, a.to("meta")),
        ]
        for kind, message, *inputs in calls:
            with self.subTest(message), self.assertRaisesRegex(kind, message):
                kernel(*inputs)

    def test_updates_reach_a_strided_input(self) -> None:
        kernel = self.compile("input a: c64[N]\ninput b: c64[N]\nadd_(a, b)")
        both = torch.tensor([[1, 2j], [3, 4j]])
        self.assertEqual(kernel(both[:, 0], both[:, 1].conj()), ())
        assert_close(both, torch.tensor([[1 - 2j, 2j], [3 - 4j, 4j]]))
        self.assertGreater(both._version, 0)
        with self.assertRaisesRegex(fusec.RefusedError, "overlap"):
            kernel(both.view(-1)[:2], both.view(-1)[1:3])

    def test_random_values_follow_the_seed(self) -> None:
        kernel = self.compile("input x: f32[64]\ny = rand_like(x)\noutput y")
        x = torch.empty(64)
        first, second = kernel(x), kernel(x)
        torch.manual_seed(0)
        self.assertTrue(torch.equal(kernel(x), first))
        self.assertFalse(torch.equal(second, first))

    def test_errors_point_into_the_users_file(self) -> None:
        with self.assertRaisesRegex(fusec.CompileError, r"g\.fuse:2:5: error: unknown op"):
            self.compile("input x: f32[4]\ny = sotfmax(x, 0)\noutput y")

    def test_the_cache_goes_by_content(self) -> None:
        def build(scale: float, *flags: str) -> Any:
            weights = to_safetensors({"w": to_raw(torch.full([2], scale))})
            (self.folder / "w.safetensors").write_bytes(weights)
            return self.compile('y = constant("w.safetensors", w)\noutput y', *flags)

        kernels = [build(1.0), build(1.0), build(1.0, "--fast-math"), build(2.0)]
        sources = [kernel.program.source for kernel in kernels]
        self.assertEqual([sources.index(source) for source in sources], [0, 0, 2, 3])
        self.assertEqual(kernels[-1]().tolist(), [2.0, 2.0])

    def test_a_kernel_keeps_the_constants_of_its_subgraphs(self) -> None:
        text = 'subgraph f(a)\n  b = a * constant("w.safetensors", w)\n  return b\n'
        text += "input x: f32[2]\n[y] = invoke_subgraph(f, [x])\noutput y"
        kernels = []
        for scale, unused in (2.0, 0.0), (5.0, 0.0), (2.0, 1.0):
            weights = {"w": to_raw(torch.full([2], scale)), "v": to_raw(torch.tensor(unused))}
            (self.folder / "w.safetensors").write_bytes(to_safetensors(weights))
            kernels.append(self.compile(text))
        (self.folder / "w.safetensors").unlink()
        x = torch.ones(2, device=DEVICE)
        self.assertEqual([kernel(x).tolist() for kernel in kernels], [[2, 2], [5, 5], [2, 2]])
        libraries = [kernel.program.library("sm_90") for kernel in kernels]
        self.assertEqual([libraries.index(library) for library in libraries], [0, 1, 0])
        with self.assertRaisesRegex(fusec.CompileError, r"w\.safetensors"):
            self.compile(text)

    def test_a_damaged_entry_is_rebuilt(self) -> None:
        def build() -> dict[Path, int]:
            kernel = self.compile('y = constant("w.safetensors", w) * 2\noutput y', "--no-pdl")
            kernel.program.library("sm_90")
            kernel.device = torch.device("cpu")
            self.assertEqual(kernel().tolist(), [2, 2])
            return {path: path.stat().st_size for path in cache.root().glob("*/*")}

        (self.folder / "w.safetensors").write_bytes(to_safetensors({"w": to_raw(torch.ones(2))}))
        damages = (
            Path.unlink,
            lambda path: os.truncate(path, 0),
            lambda path: os.truncate(path, path.stat().st_size // 2),
            lambda path: path.write_bytes(bytes(path.stat().st_size)),
        )
        with mock.patch.dict(os.environ, FUSEC_CACHE_DIR=str(self.folder / "cache")):
            whole = build()
            self.assertLessEqual({".json", ".safetensors", ".so"}, {path.suffix for path in whole})
            for name, damage in itertools.product({path.name for path in whole}, damages):
                for path in cache.root().glob(f"*/{name}"):
                    damage(path)
                self.assertEqual(build(), whole)
                self.assertTrue(all(any(path.read_bytes()) for path in whole))

    def test_a_flagged_index_raises_after_the_call(self) -> None:
        text = (
            "input x: f32[3]\ninput i: i64[2]\ny = index_select(x, 0, i)\nindex_fill_(x, 0, i, 7)"
        )
        kernel = self.compile(text + "\noutput y", "--index-errors", "flag")
        x = torch.ones(3, 2, device=DEVICE)[:, 0]
        with self.assertRaisesRegex(IndexError, "out of range") as raised:
            kernel(x, torch.tensor([1, 3], device=DEVICE))
        self.assertEqual((raised.exception.outputs[0].tolist(), x.tolist()), ([1, 0], [1, 7, 1]))
        self.assertEqual(kernel(x, torch.tensor([1, 2], device=DEVICE)).tolist(), [7, 1])

        options = {"flags": ["--index-errors", "flag"]}
        compiled = torch.compile(lambda x, i: x[i], backend="fusec", options=options)
        self.assertRaises(fusec.IndexRangeError, compiled, x, torch.tensor([3], device=DEVICE))

    @unittest.skipUnless(DEVICE == "cuda", "needs a GPU")
    def test_a_flagged_index_in_a_cuda_graph_waits_for_its_check(self) -> None:
        text = "input x: f32[3]\ninput i: i64[1]\ny = index_select(x, 0, i)\noutput y"
        kernel = self.compile(text, "--index-errors", "flag")
        x, i = torch.ones(3, device=DEVICE), torch.tensor([0], device=DEVICE)
        kernel(x, i)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            kernel(x, i)
        graph.replay()
        kernel.check_replays()
        i.fill_(3)
        graph.replay()
        self.assertRaises(fusec.IndexRangeError, kernel.check_replays)
        kernel.check_replays()

    def test_writers_that_race_leave_one_whole_entry(self) -> None:
        barrier = threading.Barrier(4)

        def fill(folder: Path) -> None:
            (folder / "a").write_text(str(folder))
            barrier.wait()
            (folder / "b").write_text(str(folder))

        with ThreadPoolExecutor(4) as pool:
            (entry,) = set(pool.map(lambda _: cache.fetch(["race"], fill), range(4)))
        self.assertEqual((entry / "a").read_text(), (entry / "b").read_text())
        self.assertEqual(list(cache.root().glob("partial-*")), [])

    def test_the_commands_run_without_pytorch(self) -> None:
        script = (
            "import sys, fusec.commands; assert 'torch' not in sys.modules; fusec.commands.fusec()"
        )
        command = [sys.executable, "-c", script, "--version"]
        self.assertIn("fusec", subprocess.check_output(command, text=True, cwd=os.sep))
