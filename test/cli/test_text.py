"""Files as people save them, and users' text within what fusec writes."""

import json
import re
import subprocess

from harness import CUDA_INCLUDE_DIR, GRAPH, ROOT, CommandTest

# Ends a string, a comment or a line in each of the languages, and then says something of its own.
ODD = '"]; */ ??/\\\n#error é %s%n {0} $name `a` &lt; \\'


class SavedFiles(CommandTest):
    def test_encodings_and_names(self) -> None:
        expected = self.emit("ptx", "--name", "g")
        for extension, text in [("FUSE", GRAPH), ("JSON", self.emit("json"))]:
            saved = "\ufeff" + text.rstrip().replace(" ", "\t").replace("\n", "\r\n")
            name = f"mes graphes/größe 1.{extension}"
            self.write(name, saved.replace("64", "64.0"))
            self.fusec(name, "--name", "g", "-o", "mes graphes/出力.PTX")
            self.assertEqual(self.read("mes graphes/出力.PTX"), expected)

    def test_other_encodings_are_named(self) -> None:
        for encoding, cause in [("utf-16", "UTF-16"), ("latin-1", "UTF-8")]:
            (self.folder / "g.fuse").write_bytes('input "é": f32[1]'.encode(encoding))
            self.assertIn(cause, self.fusec("g.fuse", status=1, errors="replace").stderr)

    def test_duplicate_names(self) -> None:
        for graph in [
            "input x: f32[1]\ninput x: f32[1]",
            "input x: f32[M]\nM = neg(x)",
            "input x: f32[1]\ny = neg(x)\nz = abs(x)\noutput y as o, z as o",
        ]:
            with self.subTest(graph):
                line = graph.count("\n") + 1
                self.assertRegex(self.fusec("-", input=graph, status=1).stderr, f"^<stdin>:{line}:")


class TextStaysText(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        x, y = f"x{ODD}", f"y{ODD}"
        graph = {
            "name": ODD,
            "inputs": [
                {"name": x, "dtype": "f32", "shape": [4, -1], "meta": ODD},
                {"name": "n", "dtype": "i64"},
                {"name": "ok", "dtype": "bool", "shape": []},
            ],
            "nodes": [
                {"op": "_assert_async", "args": ["ok", f"device{ODD}"]},
                {"out": "fits", "op": "gt", "args": ["n", 0]},
                {"op": "_assert_scalar", "args": ["fits", f"host{ODD}"]},
                {"out": y, "op": "repeat", "args": [x, [1, 2]], "meta": {ODD: ODD}},
            ],
            "outputs": [y],
            "meta": ODD,
        }
        self.write("g.json", json.dumps(graph))

    def test_c(self) -> None:
        self.fusec("g.json", "-o", "k.ptx", "--name", "k")
        self.fusec("g.json", "-o", "odd.c")
        main = '#include "k.c"\n#include <stdio.h>\n'
        main += (
            "int main(void) { return fputs(k_error_string(K_ERROR_REQUIREMENT_1), stdout) < 0; }\n"
        )
        self.write("main.c", main)
        cc = ["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", f"-isystem{CUDA_INCLUDE_DIR}"]
        subprocess.run([*cc, "-fsyntax-only", "odd.c"], cwd=self.folder, check=True)
        subprocess.run(
            [*cc, "main.c", ROOT / "test/support/FakeDriver.c"], cwd=self.folder, check=True
        )
        self.assertIn(f"host{ODD}".encode(), subprocess.check_output(self.folder / "a.out"))

    def test_device_code(self) -> None:
        self.fusec("g.json", "-o", "k.cubin")
        self.assertTrue(f"device{ODD}".encode() in self.files()["k.cubin"])

    def test_manifest(self) -> None:
        manifest = json.loads(self.fusec("g.json", "--emit", "manifest").stdout)
        symbol = f"x{ODD}_1"
        self.assertEqual(manifest["name"], ODD)
        self.assertEqual(manifest["inputs"][0]["shape"], [4, symbol])
        self.assertEqual(manifest["outputs"][0]["shape"], [4, f"2 * `{symbol.replace('`', '``')}`"])

    def test_dot(self) -> None:
        dot = self.fusec("g.json", "--emit", "dot").stdout
        self.assertIn("#error", dot)
        self.assertNotIn("#error", re.sub(r'"(\\.|[^"\\\n])*"', "", dot))

    def test_depfile_refuses_what_make_would_misread(self) -> None:
        for name in ["a\nb.fuse", "a;b.fuse"]:
            self.write(name, GRAPH)
            message = self.fusec(name, "-o", "k.h", "-MD", status=1).stderr
            self.assertIn("a dependency file cannot name", message)
