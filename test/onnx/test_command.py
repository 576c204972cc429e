"""The files that an import reads and writes, its flags, and its errors."""

import resource
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper
from support import BINARIES, ROOT, OnnxTest, make_model, node, read_tensors


def limit_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


class CommandTest(OnnxTest):
    def setUp(self) -> None:
        super().setUp()
        self.inputs, self.weight = {"x": self.floats(3, 8)}, self.floats(8, 5)
        nodes = [node("MatMul", "x fc/w", "h"), node("Relu", "h")]
        constants = {"fc/w": self.weight, "unused": self.floats(99)}
        self.model = make_model(nodes, self.inputs, ["y"], constants, {"x": ["batch size", 8]})

    def refusal(self, model: onnx.ModelProto, *flags: str) -> str:
        arguments = (self.save(model), "--emit", "text", *flags)
        return self.command("fusec", *arguments, status=1, preexec_fn=limit_memory)

    def save_with_data(self, location: str, **entries: str) -> Path:
        """The model in the folder `in`, and its weight in `in/w.bin`."""
        (self.folder / "in").mkdir(exist_ok=True)
        (self.folder / "in/w.bin").write_bytes(b"skip" + self.weight.tobytes())
        tensor = self.model.graph.initializer[0]
        tensor.ClearField("raw_data")
        tensor.ClearField("external_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in ({"location": location, "offset": "4"} | entries).items():
            tensor.external_data.add(key=key, value=value)
        (self.folder / "in/m.onnx").write_bytes(self.model.SerializeToString())
        return self.folder / "in/m.onnx"

    def test_stub_comes_with_the_weights_that_it_needs(self) -> None:
        for _ in range(2):
            self.command("fusec", self.save(self.model), "-o", "m.c")
        header = (self.folder / "m.h").read_text()
        self.assertIn("m_load_weights", header)
        self.assertIn("batch_size", header)
        weights = read_tensors(self.folder / "m.safetensors")
        self.assertEqual(list(weights), ["fc.w"])
        np.testing.assert_array_equal(weights["fc.w"], self.weight)

    def test_imported_graph_runs_with_its_weights(self) -> None:
        model = self.save(self.model)
        self.command("fusec", model, "-o", "g.fuse")
        results = self.results(Path("g.fuse"), self.inputs, "--weights", "g.safetensors")
        np.testing.assert_array_equal(results["y"], self.results(model, self.inputs)["y"])
        np.testing.assert_allclose(results["y"], (self.inputs["x"] @ self.weight).clip(0), 0, 1e-5)

    def test_checkpoint_of_the_same_name_stays(self) -> None:
        (self.folder / "m.safetensors").write_bytes(b"the user's own checkpoint")
        message = self.command("fusec", self.save(self.model), "-o", "m.fuse", status=1)
        self.assertIn("a file that fusec did not write", message)
        self.assertEqual((self.folder / "m.safetensors").read_bytes(), b"the user's own checkpoint")

    def test_symbols(self) -> None:
        model, show = self.save(self.model), ("--emit", "text")
        text = self.command("fusec", model, *show, "--symbol", "batch_size:hint=8,max=64")
        self.assertIn("symbol batch_size with max=64, hint=8", text)
        self.assertIn("x: f32[3, 8]", self.command("fusec", model, *show, "-D", "batch_size=3"))
        self.assert_matches_runtime(model, self.inputs, "-D", "batch_size=3")
        self.assertIn("its symbols are: batch_size", self.refusal(self.model, "-D", "batch=3"))
        self.assertIn("no size", self.refusal(self.model, "--symbol", "batch_size:min=5,max=4"))
        self.assertIn("NAME:KEY=N", self.command("fusec", model, "--symbol", "n:hint", status=2))

    def test_table_of_positions_limits_the_length(self) -> None:
        nodes = [node("Shape", "x", "n"), node("Slice", "table zero n", "p"), node("Add", "x p")]
        constants = {"table": self.floats(50), "zero": np.array([0])}
        model = make_model(nodes, {"x": self.floats(3)}, ["y"], constants, {"x": [None]})
        self.assertIn(
            "symbol x_0 with max=50", self.command("fusec", self.save(model), "--emit=text")
        )

    def test_names_stay_names(self) -> None:
        inputs = {"n + 1": self.floats(3), '*/ "é\n': self.floats(1)}
        nodes = [
            helper.make_node("Concat", list(inputs), ["inf"], axis=0),
            node("Shape", "inf", "n"),
            helper.make_node("Range", ["zero", "n", "one"], ["0 1"]),
        ]
        constants = {"zero": np.array(0), "one": np.array(1)}
        model = make_model(nodes, inputs, ["0 1"], constants, {"n + 1": ["n"]})
        np.testing.assert_array_equal(self.results(self.save(model), inputs)["0 1"], range(4))

    def test_all_refusals_come_at_once(self) -> None:
        nodes = [node("NonZero", "x", "a", name="first"), node("Relu", "a", "b")]
        nodes += [node("own.Magic", "b", f"c{i}") for i in range(5)]
        nodes += [node("Elu", "x", "d", beta=1.0), node("Tile", "x counts", "e")]
        nodes += [node("Cast", "x", to=TensorProto.STRING)]
        inputs = self.inputs | {"counts": np.array([1, 2])}
        self.assertEqual(
            self.refusal(make_model(nodes, inputs, ["y"])).splitlines()[1:],
            [
                "  NonZero 'first': the size of its result depends on data, but fusec must know "
                "every size at launch",
                "  own.Magic 'c0', 'c1', 'c2' and 2 more: this op is not supported",
                "  Elu 'd': its attribute 'beta' is not supported",
                "  Tile 'e': its input 'counts' must follow from constants and shapes, but depends "
                "on data",
                "  Cast 'y': the element type string is not supported",
            ],
        )

    def test_external_data(self) -> None:
        model = self.save_with_data("w.bin")
        self.assert_matches_runtime(model, self.inputs)
        self.command("fusec", "in/m.onnx", "-o", "m.fuse", "-MD")
        self.assertEqual((self.folder / "m.d").read_text(), "m.fuse: in/m.onnx in/w.bin\n")
        message = self.command("fusec", model, "--emit", "weights", "-o", "in/w.bin", status=1)
        self.assertIn("it is an input", message)

    def test_external_data_stays_in_the_folder(self) -> None:
        self.save_with_data("w.bin")
        (self.folder / "in/w.bin").rename(self.folder / "outside.bin")
        (self.folder / "in/link.bin").symlink_to("../outside.bin")
        for location in ("../outside.bin", str(self.folder / "outside.bin"), "link.bin"):
            message = self.command("fusec", self.save_with_data(location), status=1)
            self.assertIn("the model's folder", message)
        for entries in ({"offset": "5"}, {"offset": "-1"}, {"length": "8"}):
            message = self.command("fusec", self.save_with_data("w.bin", **entries), status=1)
            self.assertIn("the tensor 'fc/w'", message)

    def test_model_and_data_may_be_links_into_one_cache(self) -> None:
        self.save_with_data("w.bin")
        for name in ("m.onnx", "w.bin"):
            (self.folder / name).symlink_to(f"in/{name}")
        self.command("fusec", "m.onnx", "--emit", "weights", "-o", "w.safetensors")
        weights = read_tensors(self.folder / "w.safetensors")
        np.testing.assert_array_equal(weights["fc.w"], self.weight)

    def test_weights_larger_than_the_memory(self) -> None:
        self.model.graph.initializer[0].dims[1] = 100_000_000
        model = self.save_with_data("w.bin")
        with (self.folder / "in/w.bin").open("ab") as file:
            file.truncate(4 + 3_200_000_000)

        def limit_heap() -> None:
            resource.setrlimit(resource.RLIMIT_DATA, (1 << 29, 1 << 29))

        self.command("fusec", model, "--emit", "weights", "-o", "/dev/null", preexec_fn=limit_heap)

    def test_damaged_files(self) -> None:
        whole = self.model.SerializeToString()
        for contents in (
            b"",
            whole[:1],
            whole[: len(whole) // 2],
            b"<html>",
            b"\x08\x07:\xff\xff\x7f",
        ):
            (self.folder / "m.onnx").write_bytes(contents)
            message = self.command("fusec", "m.onnx", status=1, preexec_fn=limit_memory)
            self.assertRegex(message, "cannot import 'm.onnx': .* not an ONNX model")
        self.model.graph.initializer[0].dims[0] = 1 << 40
        self.assertIn("the tensor 'fc/w': it has 160 bytes", self.refusal(self.model))

    def test_function_that_calls_itself(self) -> None:
        body = [node("own.Again", "a", "b")]
        function = helper.make_function("own", "Again", ["a"], ["b"], body, [])
        model = make_model([node("own.Again", "x")], self.inputs, ["y"], functions=[function])
        self.assertIn("nest deeper", self.refusal(model))

    def test_other_models_are_told_their_way_in(self) -> None:
        for name in ("m.pt2", "m.pt"):
            with zipfile.ZipFile(self.folder / name, "w") as archive:
                archive.writestr("m/version", "1")
        (self.folder / "m.pkl").write_bytes(b"\x80\x04N.")
        (self.folder / "m.gguf").write_bytes(b"GGUF\x03\0\0\0")
        for name, advice in (
            ("m.pt2", 'fusec.export("model.pt2"'),
            ("m.pt", "torch.onnx.export"),
            ("m.pkl", "torch.onnx.export"),
            ("m.gguf", "fusec.huggingface"),
        ):
            self.assertIn(advice, self.command("fusec", name, status=1))

    def test_cmake(self) -> None:
        self.save(self.model)
        (self.folder / "CMakeLists.txt").write_text(f"""
            cmake_minimum_required(VERSION 3.22)
            project(app C)
            add_executable(fusec::fusec IMPORTED)
            set_property(TARGET fusec::fusec PROPERTY IMPORTED_LOCATION "{BINARIES}/fusec")
            set_property(GLOBAL PROPERTY FUSEC_PREFIX "{BINARIES.parent}")
            include("{ROOT}/cmake/AddLibrary.cmake")
            fusec_add_library(models GRAPHS m.onnx OPTIONS -D batch_size=3)
        """)
        for command in (["-S", ".", "-B", "out"], ["--build", "out"]):
            subprocess.run(["cmake", *command], cwd=self.folder, check=True, capture_output=True)
        self.assertEqual(
            list(read_tensors(self.folder / "out/models.fusec/m.safetensors")), ["fc.w"]
        )
        self.assertTrue((self.folder / "out/libmodels.a").exists())
