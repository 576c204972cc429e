"""What the package's tests share. They import the installed `fusec`."""

import os
import tempfile
import unittest
from pathlib import Path

import torch

CACHE = tempfile.TemporaryDirectory()
os.environ["FUSEC_CACHE_DIR"] = CACHE.name

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

assert_close = torch.testing.assert_close


class TestCase(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
