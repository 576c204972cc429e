"""How a stub takes its weights, against a stand-in for the driver that counts what is held."""

import ctypes
import json
import math
import os
import random
import struct
import subprocess
from pathlib import Path

from checkpoints import Tensors, checkpoint, pack, write_checkpoint
from harness import CUDA_INCLUDE_DIR, ROOT, CommandTest

ERROR_FILE, ERROR_WEIGHTS, OUT_OF_MEMORY = 900_000_001, 900_000_002, 1_000_000_002
GRAPH = """\
input x: f32[2]
input n: i32[2]
weight a: f32[2] with aliases=[b]
weight "é😀": i32[2]
y = x * a
z = n + "é😀"
output y, z
"""
GOOD: Tensors = {"a": ("F32", [2], [1, 2]), "é😀": ("I64", [2], [3, -4]), "other": ("U16", [], [5])}


class Driver(ctypes.Structure):
    """struct FakeDriver"""

    _fields_ = [
        ("device", ctypes.c_int * 6),
        ("missing_kernel", ctypes.c_char_p),
        *((name, ctypes.c_int) for name in ("failing_call", "calls", "modules", "allocations")),
        ("contexts", ctypes.c_int),
        ("maps", ctypes.c_int),
        ("live_bytes", ctypes.c_size_t),
        ("most_bytes", ctypes.c_size_t),
        ("image", ctypes.c_void_p),
        ("last_allocation", ctypes.c_void_p),
    ]


class Weight(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t)]


class WeightsTest(CommandTest):
    def build(self, graph: str = GRAPH, *flags: str, language: str = "c") -> None:
        self.write("g.fuse", graph)
        self.fusec("g.fuse", "-o", "g.ptx", "--no-libraries", *flags)
        library = self.folder / f"{len(self.files())}.so"
        strict = ["-Wall", "-Wextra", "-Wshadow", "-Werror", "-pedantic", "-fPIC", "-O1"]
        standard = "-std=c99" if language == "c" else "-std=c++11"
        cc = ["cc", f"-isystem{CUDA_INCLUDE_DIR}", *strict]
        subprocess.run([*cc, standard, "-x", language, "-c", "g.c"], cwd=self.folder, check=True)
        driver = ROOT / "test/support/FakeDriver.c"
        subprocess.run([*cc, "-shared", "g.o", driver, "-o", library], cwd=self.folder, check=True)
        self.stub = ctypes.CDLL(str(library))
        self.stub.g_error_detail.restype = ctypes.c_char_p
        self.driver = Driver.in_dll(self.stub, "fakeDriver")

    def take(self, function: str, *arguments: object, read: int = 0) -> tuple[int, str, bytes]:
        """The status, its detail and the start of the prepared tensors. Nothing may be left."""
        module, files = ctypes.c_void_p(), len(os.listdir("/proc/self/fd"))
        status = self.stub.g_load(ctypes.byref(module))
        status = status or self.stub[function](module, *arguments)
        detail = self.stub.g_error_detail(module).decode(errors="replace")
        prepared = b"" if status else ctypes.string_at(self.driver.last_allocation, read)
        self.assertEqual(self.driver.allocations if status else 0, 0)
        self.stub.g_unload(module)
        self.assertEqual((self.driver.allocations, len(os.listdir("/proc/self/fd"))), (0, files))
        return status, detail, prepared

    def load(self, source: Tensors | bytes | Path, read: int = 0) -> tuple[int, str, bytes]:
        path = source if isinstance(source, Path) else self.folder / "w.safetensors"
        if not isinstance(source, Path):
            path.write_bytes(source if isinstance(source, bytes) else checkpoint(source))
        return self.take("g_load_weights", bytes(path), read=read)

    def check_good(self, source: Tensors | Path) -> None:
        status, detail, prepared = self.load(source, 264)
        self.assertEqual((status, detail), (0, ""))
        found = {prepared[:8], prepared[256:]}
        self.assertEqual(found, {pack("F32", [1, 2]), pack("I32", [3, -4])})

    def test_files_shards_and_folders(self) -> None:
        self.build(language="c++")
        self.check_good(GOOD)
        self.check_good({"b": GOOD["a"], "é😀": GOOD["é😀"]})
        self.check_good({**GOOD, "b": ("F16", [2], [1, 2])})
        shards = {"a": "1.safetensors", "é😀": "2.safetensors", "other": "absent.safetensors"}
        for name in "a", "é😀":
            write_checkpoint(self.folder / shards[name], {name: GOOD[name]})
        index = json.dumps({"metadata": {"total_size": 1.5e3}, "weight_map": shards}, indent=2)
        saved_on_windows = "\ufeff" + index.replace("\n", "\r\n")
        self.check_good(self.write("model.safetensors.index.json", saved_on_windows))
        self.check_good(self.folder)

    def test_each_fault_is_named(self) -> None:
        self.build()
        cases: list[tuple[Tensors, str]] = [
            ({}, "'é😀' is missing"),
            ({"é😀": GOOD["é😀"]}, "'a' is missing"),
            ({**GOOD, "a": ("F32", [1, 2], [1, 2])}, "'a' is F32[1, 2], but must be F32[2]"),
            ({**GOOD, "a": ("F8_E4M3", [2], [1, 2])}, "'a' is F8_E4M3[2], but must be F32[2]"),
            ({**GOOD, "a": ("U16", [2], [1, 2])}, "'a' is U16[2], but must be F32[2]"),
            ({**GOOD, "b": ("F32", [2], [1, 3])}, "'a' and 'b' differ, but the graph ties them"),
            ({**GOOD, "é😀": ("I64", [2], [2**31, 0])}, "has a value that does not fit in I32"),
        ]
        for tensors, cause in cases:
            status, detail, _ = self.load(tensors)
            self.assertEqual(status, ERROR_WEIGHTS)
            self.assertIn(cause, detail)
        outside = self.write("i.json", '{"weight_map": {"a": "../w.safetensors"}}')
        files: list[tuple[bytes | Path, str]] = [
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
            (b"PK\3\4" + bytes(range(40)), "zip file"),
            (checkpoint(GOOD)[:-1], "cut short"),
            (checkpoint(GOOD).replace(b"[0, 8]", b"[0, 4]"), "header is damaged"),
            (self.folder / "absent", "No such file"),
            (self.write("config.json", "{}"), "not an index"),
            (outside, "outside its folder"),
        ]
        for source, cause in files:
            status, detail, _ = self.load(source)
            self.assertEqual(status, ERROR_FILE)
            self.assertIn(cause, detail)

    def test_a_damaged_file_gets_a_status(self) -> None:
        self.build()
        whole, numbers = checkpoint(GOOD), random.Random(0)
        for length in range(len(whole)):
            self.assertEqual(self.load(whole[:length])[0], ERROR_FILE)
        for _ in range(1000):
            damaged = bytearray(whole)
            damaged[numbers.randrange(len(whole))] = numbers.choice(b'\0\xff"\\{}[],:09u-')
            self.assertIn(self.load(bytes(damaged))[0], (0, ERROR_FILE, ERROR_WEIGHTS))

    def test_floats_round_to_the_nearest(self) -> None:
        halves = [x for (x,) in struct.iter_unpack("<e", pack("U16", range(0x7C00)))]
        middles = [(a + b) / 2 for a, b in zip(halves, halves[1:], strict=False)]
        numbers = [sign * x for x in (*halves, *middles, 1e-9, math.inf) for sign in (1, -1)]
        numbers += [x * (1 + 2**-20) for x in numbers]
        count = len(numbers)
        graph = f"input x: TYPE[]\nweight w: TYPE[{count}]\ny = w * x\noutput y"
        self.build(graph.replace("TYPE", "f16"))
        rounded = self.load({"w": ("F32", [count], numbers)}, 2 * count)[2]
        self.assertTrue(rounded == pack("F16", numbers))
        self.build(graph.replace("TYPE", "f32"))
        exact = [x for (x,) in struct.iter_unpack("<e", rounded)]
        self.assertTrue(
            self.load({"w": ("F16", [count], exact)}, 4 * count)[2] == pack("F32", exact)
        )
        self.build("input x: bf16[]\nweight w: bf16[4]\ny = w * x\noutput y")
        ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, 3.4e38]
        rounded = self.load({"w": ("F64", [4], ties)}, 8)[2]
        self.assertEqual(rounded, pack("BF16", [0x3F80, 0x3F82, 0x3F81, 0x7F80]))

    def test_pointers_by_name(self) -> None:
        self.build()
        self.stub.g_weights.restype = ctypes.POINTER(Weight)
        count = ctypes.c_size_t()
        needed = self.stub.g_weights(ctypes.byref(count))[: count.value]
        self.assertEqual({(w.name.decode(), w.bytes) for w in needed}, {("a", 8), ("é😀", 8)})
        for given, cause in [
            ([("b", 64, 8), ("é😀", 128, 8), ("other", 0, 0)], ""),
            ([("a", 64, 8)], "'é😀' is missing"),
            ([("a", 64, 4), ("é😀", 128, 8)], "'a' has 4 bytes, but must have 8"),
            ([("a", 66, 8), ("é😀", 128, 8)], "'a' is not aligned to its elements"),
        ]:
            weights = (Weight * len(given))(*(Weight(n.encode(), *rest) for n, *rest in given))
            status, detail, _ = self.take("g_set_weights", weights, ctypes.c_size_t(len(given)))
            self.assertEqual((status, detail), (ERROR_WEIGHTS if cause else 0, cause))
        self.assertEqual(self.driver.most_bytes, 0)

    def test_loading_holds_one_source_at_a_time_and_survives_any_failure(self) -> None:
        names = ["q", "k", "v"]
        graph = "input x: f32[1, 64]\n" + "".join(f"weight {n}: f32[64, 64]\n" for n in names)
        self.build(graph + "y = cat([x @ q, x @ k, x @ v])\noutput y\n", "--autocast", "bf16")
        tensors: Tensors = dict.fromkeys(names, ("F32", [64, 64], range(4096)))
        self.assertEqual(self.load(tensors)[0], 0)
        self.assertEqual(self.driver.most_bytes, 3 * 2 * 4096 + 4 * 4096)
        for failing in range(1, self.driver.calls + 1):
            self.driver.calls, self.driver.failing_call = 0, failing
            self.assertEqual(self.load(tensors)[0], OUT_OF_MEMORY)
