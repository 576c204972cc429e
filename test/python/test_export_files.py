"""The files that an export writes, and those that it must leave."""

import json
import os
import struct
import tracemalloc
from pathlib import Path
from unittest import mock

import fusec
import safetensors.torch
import torch
from exporting import DEVICE, ExportCase, load_weights, randn
from fusec.aten import to_raw
from fusec.tensor_files import to_safetensors
from support import assert_close
from torch import nn


class FilesTest(ExportCase):
    def setUp(self):
        super().setUp()
        self.model, self.x = nn.Linear(8, 8).to(DEVICE), randn(2, 8)
        self.path, self.weights = self.folder / "model.json", self.folder / "model.safetensors"

    def contents(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}

    def export(self, path=None):
        fusec.export(self.model, (self.x,), path or self.path)

    def assert_fails_and_changes_nothing(self, error=FileExistsError, path=None):
        before = self.contents()
        with self.assertRaises(error):
            self.export(path)
        self.assertEqual(self.contents(), before)

    def assert_exports_anew(self):
        nn.init.normal_(self.model.weight)
        self.export()
        self.assertEqual(set(self.contents()), {"model.json", "model.safetensors"})
        kernel = fusec.compile(self.path, weights=load_weights(self.path))
        assert_close(kernel(self.x), self.model(self.x))

    def test_a_checkpoint_is_kept(self):
        for metadata in None, {"format": "pt"}:
            safetensors.torch.save_file(self.model.state_dict(), self.weights, metadata)
            self.assert_fails_and_changes_nothing()
        self.assert_fails_and_changes_nothing(path=self.weights)

    def test_a_checkpoint_that_replaced_an_exports_weights_is_kept(self):
        self.export()
        with safetensors.safe_open(self.weights, "pt") as file:
            metadata = file.metadata()
        safetensors.torch.save_file(self.model.state_dict(), self.weights, metadata)
        self.assert_fails_and_changes_nothing()

    def test_other_files_and_links_are_kept(self):
        for text in b"", b"version https://git-lfs.github.com/spec/v1\n":
            self.weights.write_bytes(text)
            self.assert_fails_and_changes_nothing()
        self.weights.rename(self.folder / "blob")
        self.weights.symlink_to("blob")
        self.assert_fails_and_changes_nothing()

    def test_another_graphs_weights_are_kept(self):
        self.export(self.folder / "model.graph")
        self.assert_fails_and_changes_nothing()

    def test_a_mapped_file_is_kept_even_if_it_is_named(self):
        torch.save(self.model.state_dict(), path := self.folder / "model.pt")
        mapped = torch.load(path, mmap=True, map_location="cpu")
        self.assert_fails_and_changes_nothing(path=path)
        assert_close(mapped["bias"], self.model.bias.cpu())

    def test_an_earlier_export_is_replaced_and_its_readers_keep_their_values(self):
        self.export()
        mapped, old = safetensors.torch.load_file(self.weights), self.model.weight.cpu().clone()
        self.assert_exports_anew()
        assert_close(mapped["weight"], old)
        self.path.unlink()
        self.assert_exports_anew()

    def test_an_export_without_metadata_is_replaced(self):
        self.export()
        raw = {name: to_raw(x) for name, x in self.model.state_dict().items()}
        self.weights.write_bytes(to_safetensors(raw))
        self.assert_exports_anew()

    def test_a_failed_write_or_rename_changes_nothing(self):
        replace = Path.replace

        def fail_for_the_graph(source, target):
            if target.suffix == ".json":
                raise OSError("the disk is gone")
            return replace(source, target)

        for _ in range(2):  # With no files, and then with an export's.
            with mock.patch.object(os, "fsync", side_effect=[None, OSError("the disk is full")]):
                self.assert_fails_and_changes_nothing(OSError)
            with mock.patch.object(Path, "replace", fail_for_the_graph):
                self.assert_fails_and_changes_nothing(OSError)
            self.export()
            nn.init.normal_(self.model.weight)

    def test_saving_makes_no_copy_of_the_weights(self):
        weights = {f"w{i}": randn(1 << 18) for i in range(8)}
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        fusec.Exported({"inputs": [], "nodes": [], "outputs": []}, weights).save(self.path)
        self.assertLess(tracemalloc.get_traced_memory()[1], weights["w0"].nbytes)
        assert_close(load_weights(self.path), weights)

    def test_the_saved_bytes_fit_the_declared_strides(self):
        class Layouts(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv = nn.Conv2d(4, 4, 3).to(DEVICE, memory_format=torch.channels_last)
                self.transposed = nn.Parameter(randn(5, 3).t())
                self.expanded = nn.Parameter(randn(5).expand(3, 5))
                self.sliced = nn.Parameter(randn(4, 12)[1:, 2::2])
                self.total = nn.Buffer(randn(5, 3).t())

            def forward(self, x):
                self.total.reshape(-1).zero_()  # A copy, by these strides.
                self.total.t().view(-1)[1:].add_(1)
                return self.conv(x) @ (self.transposed * self.expanded + self.sliced + self.total)

        model, x = Layouts(), randn(1, 4, 5, 5)
        live = fusec.compile(fusec.export(model, (x,), self.path))
        raw, kernel, weights = self.weights.read_bytes(), fusec.compile(self.path), {}
        start = 8 + struct.unpack_from("<Q", raw)[0]
        for entry in kernel.manifest["inputs"][1:]:  # As a C program uploads them.
            low, high = json.loads(raw[8:start])[entry["name"]]["data_offsets"]
            flat = torch.frombuffer(bytearray(raw[start + low : start + high]), dtype=torch.float32)
            weights[entry["name"]] = flat.to(DEVICE).as_strided(entry["shape"], entry["strides"])
        assert_close(kernel(x, **weights), model(x))
        assert_close(weights["total"], model.total)
        assert_close(live(x), kernel(x, **weights))
        assert_close(weights["total"], model.total)
