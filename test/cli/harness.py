"""Runs the fusec command, which the environment's FUSEC names, in a fresh folder."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
FUSEC = Path(os.environ.get("FUSEC", ROOT / "build/bin/fusec")).resolve()
FUSEC_RUN = FUSEC.with_name("fusec-run")
CUDA_INCLUDE_DIR = Path(os.environ.get("CUDA_INCLUDE_DIR", "/usr/local/cuda/include"))

GRAPH = """\
symbol M with hint=1024
input x: f32[M, 64]
y = x / (x + 1)
output y
"""


def safetensors(name: str, elements: bytes) -> bytes:
    """A file of one u8 tensor."""
    entry = {"dtype": "U8", "shape": [len(elements)], "data_offsets": [0, len(elements)]}
    header = json.dumps({name: entry}).encode()
    return len(header).to_bytes(8, "little") + header + elements


class CommandTest(unittest.TestCase):
    """Each test starts with g.fuse in its folder."""

    def setUp(self) -> None:
        directory = tempfile.TemporaryDirectory(prefix="fusec test ")
        self.addCleanup(directory.cleanup)
        self.folder = Path(directory.name)
        self.write("g.fuse", GRAPH)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def read(self, name: str) -> str:
        return (self.folder / name).read_text(encoding="utf-8")

    def files(self) -> dict[str, bytes]:
        paths = sorted(path for path in self.folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}

    def fusec(
        self, *arguments: str | Path, status: int = 0, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [FUSEC, *arguments], cwd=self.folder, capture_output=True, encoding="utf-8", **options
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result

    def fusec_run(self, *arguments: str, status: int = 0, **options: Any) -> str:
        result = subprocess.run(
            [FUSEC_RUN, *arguments], cwd=self.folder, capture_output=True, text=True, **options
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stderr if status else result.stdout

    def emit(self, kind: str, *arguments: str | Path, graph: str = GRAPH) -> str:
        return self.fusec("-", "--emit", kind, *arguments, input=graph).stdout
