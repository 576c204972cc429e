"""fusec.export on what torch.export made earlier."""

import zipfile

import fusec
import torch
from exporting import DEVICE, ExportCase, load_weights, randn
from support import assert_close
from torch import nn
from torch.export import Dim


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, extra, *, scale):
        self.calls += 1
        return (self.linear(x) + extra["bias"][::2, None]) * scale


def inputs(rows):
    return randn(rows, 4), {"bias": randn(2 * rows)}


class Pairs(nn.Module):
    def forward(self, x, count):
        return (x.view(-1, 2).sum(1) if x.shape[0] % 2 == 0 else x) * count


class ProgramTest(ExportCase):
    def setUp(self):
        super().setUp()
        self.model, rows = Model().to(DEVICE), Dim("rows", max=50)
        self.shapes = {"x": {0: rows}, "extra": {"bias": {0: 2 * rows}}, "scale": None}
        self.program = torch.export.export(
            self.model, inputs(5), {"scale": 0.5}, dynamic_shapes=self.shapes
        )

    def check(self, kernel):
        for rows in 1, 7:
            x, extra = inputs(rows)
            assert_close(kernel(x, extra["bias"]), self.model(x, extra, scale=0.5))
        for rows, biases in (51, 102), (7, 13):
            with self.assertRaises(fusec.RefusedError):
                kernel(randn(rows, 4), randn(biases))

    def test_a_program_and_its_module_keep_their_shapes(self):
        self.check(fusec.compile(fusec.export(self.program)))
        module = self.program.module()
        self.check(fusec.compile(fusec.export(module, inputs(3), kwargs={"scale": 0.5})))
        self.check(fusec.compile(fusec.export(self.program, freeze=True)))

    def test_given_shapes_name_the_symbols(self):
        graph = fusec.export(self.program, dynamic_shapes=self.shapes).graph
        self.assertEqual(graph["symbols"], {"rows": {"max": 50, "hint": 5}})

    def test_a_file(self):
        saved, path = self.folder / "small.pt2", self.folder / "small.json"
        torch.export.save(self.program, saved)
        graph = fusec.export(str(saved), path=path).graph
        self.assertEqual(graph["name"], "small")
        self.assertIn("self.linear(x)", str(graph["nodes"]))
        weights = load_weights(path)
        self.check(fusec.compile(path, weights=weights))
        self.assertEqual(weights["calls"], 2)
        with self.assertRaises(FileExistsError):
            fusec.export(saved, path=saved)

    def test_a_branch_that_the_program_took_is_checked(self):
        saved, shapes = self.folder / "pairs.pt2", ({0: Dim.AUTO}, Dim.DYNAMIC)
        torch.export.save(torch.export.export(Pairs(), (randn(6), 3), dynamic_shapes=shapes), saved)
        kernel, x = fusec.compile(fusec.export(saved)), randn(10)
        assert_close(kernel(x, 5), Pairs()(x, 5))
        with self.assertRaises(fusec.RefusedError):
            kernel(randn(7), 5)

    def test_other_files_are_refused(self):
        text, archive = self.folder / "text.pt2", self.folder / "archive.pt2"
        text.write_text("no program")
        with zipfile.ZipFile(archive, "w") as file:
            file.writestr("a/b", "no program")
        for path in text, archive:
            with self.assertRaisesRegex(fusec.Error, f"{path.name} is not a program"):
                fusec.export(path)
        with self.assertRaisesRegex(TypeError, "path="):
            fusec.export(self.program, "model.json")
