"""Stubs that call cuBLASLt, run against a stand-in that multiplies on the CPU."""

import ctypes
import itertools
import json
import random
import struct
import subprocess
import unittest
from collections.abc import Callable

from harness import CUDA_INCLUDE_DIR, ROOT, CommandTest

# Each product reads the same three inputs through views, so that no kernel has to run.
GRAPH = """\
symbol M with min=9
input a: TYPE[2, M, 16]
input b: TYPE[2, 16, 16]
input c: TYPE[16]
plain = a @ b
biased = linear(a, b[1, 3:14], c[2:13])
turned = transpose(transpose(b, 1, 2)[:, :10] @ transpose(a, 1, 2), 1, 2)
shared = expand(a[1], [2, M, 16]) @ b
output plain, biased, turned, shared
"""
ROWS, DEPTH = 9, 16
COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32 = 68, 70, 77
ERROR_LIBRARY = b"a call of cuBLASLt failed"


def encode(dtype: str, numbers: list[int]) -> bytes:
    if dtype == "bf16":
        return b"".join(struct.pack("<f", number)[2:] for number in numbers)
    return struct.pack(f"<{len(numbers)}{'d' if dtype == 'f64' else 'f'}", *numbers)


def expected_outputs(a: list[int], b: list[int], c: list[int]) -> list[list[int]]:
    def table(columns: int, element: Callable[[int, int, int], int]) -> list[int]:
        points = itertools.product(range(2), range(ROWS), range(columns))
        return list(itertools.starmap(element, points))

    def dot(batch: int, row: int, start: int, step: int) -> int:
        return sum(a[(batch * ROWS + row) * DEPTH + k] * b[start + k * step] for k in range(DEPTH))

    return [
        table(16, lambda n, i, j: dot(n, i, 256 * n + j, 16)),
        table(11, lambda n, i, j: dot(n, i, 256 + 16 * (3 + j), 1) + c[2 + j]),
        table(10, lambda n, i, j: dot(n, i, 256 * n + j, 16)),
        table(16, lambda n, i, j: dot(1, i, 256 * n + j, 16)),
    ]


class ManifestTest(CommandTest):
    def test_only_large_products_need_the_library(self) -> None:
        for rows, flags, expected in [
            ("", [], True),
            ("", ["--no-libraries"], False),
            (" with max=8", [], False),
            (" with max=8", ["--few-rows", "4"], True),
        ]:
            graph = (
                f"symbol M{rows}\ninput x: f32[M, 32]\ninput w: f32[32, 32]\ny = x @ w\noutput y\n"
            )
            manifest = json.loads(self.emit("manifest", *flags, graph=graph))
            self.assertEqual(manifest["uses_cublaslt"], expected, (rows, flags))
        self.assertNotIn("#include <cublasLt.h>", self.emit("c"))


@unittest.skipUnless((CUDA_INCLUDE_DIR / "cublasLt.h").is_file(), "the toolkit lacks cuBLASLt")
class StubTest(CommandTest):
    def build(self, dtype: str, *flags: str) -> ctypes.CDLL:
        self.write("g.fuse", GRAPH.replace("TYPE", dtype))
        self.fusec("g.fuse", "-o", f"{dtype}.c", *flags)
        fakes = [ROOT / "test/support" / name for name in ("FakeDriver.c", "FakeCublasLt.c")]
        strict = ["-std=c99", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-pedantic"]
        shared = ["-shared", "-fPIC", "-isystem", str(CUDA_INCLUDE_DIR), "-o", f"{dtype}.so"]
        subprocess.run(["cc", *strict, *shared, f"{dtype}.c", *fakes], cwd=self.folder, check=True)
        stub = ctypes.CDLL(str(self.folder / f"{dtype}.so"))
        stub.g_workspace_size.restype = ctypes.c_size_t
        stub.g_error_string.restype = ctypes.c_char_p
        return stub

    def launch(self, stub: ctypes.CDLL, dtype: str) -> tuple[int, bool]:
        """Gives the status, and whether the outputs are right. Tensors are one element off."""
        numbers = random.Random(0)
        inputs = [numbers.choices(range(-3, 4), k=n) for n in (2 * ROWS * DEPTH, 512, 16)]
        outputs = expected_outputs(*inputs)
        contents = [*inputs, *([0] * len(output) for output in outputs)]
        buffers = [ctypes.create_string_buffer(encode(dtype, [0, *each])) for each in contents]
        skew = len(encode(dtype, [0]))
        args = struct.pack("7Pq", *(ctypes.addressof(each) + skew for each in buffers), ROWS)

        module = ctypes.c_void_p()
        self.assertEqual(stub.g_load(ctypes.byref(module)), 0)
        memory = ctypes.create_string_buffer(stub.g_workspace_size(module, args) + 256)
        workspace = ctypes.c_void_p((ctypes.addressof(memory) + 255) // 256 * 256)
        status = stub.g_launch(module, args, workspace, ctypes.c_void_p(1))
        stub.g_unload(module)
        self.assertEqual(ctypes.c_int.in_dll(stub, "fakeLiveHandles").value, 0)
        results = [each.raw[skew:-1] for each in buffers[3:]]
        return status, results == [encode(dtype, output) for output in outputs]

    def test_descriptors_give_the_product(self) -> None:
        for dtype, compute in [("bf16", COMPUTE_32F), ("f32", COMPUTE_TF32), ("f64", COMPUTE_64F)]:
            with self.subTest(dtype):
                stub = self.build(dtype, "--tf32", "--libraries")
                self.assertEqual(self.launch(stub, dtype), (0, True))
                self.assertEqual(ctypes.c_int.in_dll(stub, "fakeComputeType").value, compute)

    def test_the_library_may_decline_or_fail(self) -> None:
        stub = self.build("f32")
        products = ctypes.c_int.in_dll(stub, "fakeProducts")
        self.assertEqual(self.launch(stub, "f32"), (0, True))
        self.assertEqual(ctypes.c_int.in_dll(stub, "fakeComputeType").value, COMPUTE_32F)
        self.assertEqual(products.value, 4)

        ctypes.c_int.in_dll(stub, "fakeMultiplyFails").value = 1
        self.assertEqual(stub.g_error_string(self.launch(stub, "f32")[0]), ERROR_LIBRARY)

        ctypes.c_int.in_dll(stub, "fakeHasAlgorithms").value = 0
        self.assertEqual(self.launch(stub, "f32")[0], 0)
        self.assertEqual(products.value, 4)
