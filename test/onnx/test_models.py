"""Whole models against ONNX Runtime. FUSEC_ONNX_MODELS=all adds the slow ones."""

import os
import unittest
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from networks import NETWORKS, export, tokens
from support import OnnxTest

SIZES = ((1, 5), (2, 9), (3, 20))
"""Of the batch and of a sequence."""

slow = unittest.skipUnless(os.environ.get("FUSEC_ONNX_MODELS") == "all", "it takes minutes")


class ModelsTest(OnnxTest):
    def check_export(self, name: str, dynamo: bool, sizes: Sequence[tuple[int, int]]) -> None:
        with self.subTest(name, dynamo=dynamo), warnings.catch_warnings(action="ignore"):
            export(NETWORKS[name], self.folder / "m.onnx", dynamo)
            for batch, length in sizes:
                inputs = {key: x.numpy() for key, x in NETWORKS[name].inputs(batch, length).items()}
                self.assert_matches_runtime(self.folder / "m.onnx", inputs)

    def test_one_export_by_each_exporter(self) -> None:
        self.check_export("bert", False, SIZES[1:2])
        self.check_export("llama", True, SIZES[1:2])

    @slow
    def test_exports(self) -> None:
        for name in NETWORKS:
            self.check_export(name, True, SIZES)
            if name != "whisper":  # TorchScript's exporter fails on it.
                self.check_export(name, False, SIZES)

    @slow
    def test_published_model(self) -> None:
        model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        for batch, length in SIZES:
            inputs = {key: x.numpy() for key, x in tokens(batch, length).items()}
            inputs["input_ids"] = self.random.integers(30522, size=(batch, length))
            inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])
            self.assert_matches_runtime(model, inputs)
