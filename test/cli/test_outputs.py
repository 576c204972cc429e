"""Which files the command writes, and what they hold."""

import json
import re
import subprocess

from harness import FUSEC, GRAPH, ROOT, CommandTest, safetensors


class Outputs(CommandTest):
    def written_by(self, *arguments: str) -> dict[str, bytes]:
        self.fusec("g.fuse", *arguments)
        files = self.files()
        del files["g.fuse"]
        for name in files:
            (self.folder / name).unlink()
        return files

    def test_names(self) -> None:
        for arguments, names in [
            ("", ""),
            ("-o k.cubin", "k.c k.cubin k.h"),
            ("-o K.CUBIN", "K.CUBIN K.c K.h"),
            ("-o k.fatbin", "k.c k.fatbin k.h"),
            ("-o k.ptx", "k.c k.h k.ptx"),
            ("-o k.ll", "k.ll"),
            ("-o k.c", "k.c k.h"),
            ("-o k.cubin --emit ptx", "k.ptx"),
            ("-o k --emit h", "k.h"),
            ("-o k.txt --emit h", "k.txt"),
            ("-o k.v2 --emit h --emit json", "k.v2.h k.v2.json"),
            ("-o k.json --emit manifest,text,dot", "k.dot k.fuse k.manifest.json"),
            ("-o k.h -MD", "k.d k.h"),
            ("-o /dev/null", ""),
        ]:
            with self.subTest(arguments):
                self.assertEqual(list(self.written_by(*arguments.split())), names.split())

    def test_contents_repeat(self) -> None:
        arguments = ["-o", "k", "--emit", "cubin,fatbin,ptx,llvm,c,h,manifest,json,text,dot"]
        files = self.written_by(*arguments)
        self.assertEqual(files["k.cubin"][:4], b"\x7fELF")
        self.assertEqual(files["k.fatbin"][:4], b"\x50\xed\x55\xba")
        self.assertIn(b".target sm_90", files["k.ptx"])
        self.assertIn(b"ptx_kernel", files["k.ll"])
        self.assertIn(b"int g_launch(", files["k.c"])
        self.assertIn(b"int g_launch(", files["k.h"])
        self.assertEqual(json.loads(files["k.manifest.json"])["name"], "g")
        self.assertEqual(self.written_by(*arguments), files)

    def test_standard_streams(self) -> None:
        self.assertIn(".target sm_90", self.fusec("-", "-o", "-", input=GRAPH).stdout)
        text = self.emit("text")
        self.assertIn("y = div(x, y.1)", text)
        self.assertEqual(self.emit("text", graph=self.emit("json")), text)

    def test_ptx_needs_no_ptxas(self) -> None:
        self.assertIn("k.c", self.written_by("-o", "k.ptx", "--cuda-path", "."))

    def test_the_stub_holds_long_ptx_compressed(self) -> None:
        self.write("g.fuse", "input x: f32[M, N]\ny = sum(x, [1])\noutput y")
        files = self.written_by("-o", "k", "--emit", "c,ptx,cubin")
        array = files["k.c"].split(b"ptx_sm90[] = {")[1].split(b",\n}")[0]
        image = b"".join(int(word, 16).to_bytes(8, "little") for word in array.split(b","))
        self.assertEqual(image[:4], b"\x50\xed\x55\xba")
        self.assertLess(4 * len(image), len(files["k.ptx"]))

    def test_depfile_escapes_paths(self) -> None:
        self.write("a b/$é#.fuse", GRAPH)
        self.fusec("a b/$é#.fuse", "-o", "a b/k.h", "-MD", "-MF", "rule")
        self.assertEqual(self.read("rule"), "a\\ b/k.h: a\\ b/$$é\\#.fuse\n")

    def test_depfile_lists_the_files_that_the_graph_reads(self) -> None:
        self.write("in/g.fuse", 'y = constant("w.safetensors", w)\noutput y')
        (self.folder / "in/w.safetensors").write_bytes(safetensors("w", b"\x07"))
        self.fusec("in/g.fuse", "-o", "k.dot", "-MD")
        self.assertEqual(self.read("k.d"), "k.dot: in/g.fuse in/w.safetensors\n")

    def test_parallel_runs_do_not_collide(self) -> None:
        expected = self.written_by("-o", "k.cubin")
        command = [str(FUSEC), "g.fuse", "-o", "k.cubin"]
        runs = [subprocess.Popen(command, cwd=self.folder) for _ in range(4)]
        self.assertEqual([run.wait() for run in runs], [0] * 4)
        self.assertEqual(self.files(), {**expected, "g.fuse": GRAPH.encode()})

    def test_dot_boxes_each_kernel(self) -> None:
        graph = r"""
            input "a\"<b>\\N": f32[4096, 4096]
            columns = sum("a\"<b>\\N", [0])
            rows = amax("a\"<b>\\N" / columns, [1])
            output rows
        """
        dot = self.emit("dot", graph=graph)
        boxes = re.findall(r"subgraph cluster.*?\n  }", dot, re.S)
        ops = [re.findall(r"= (\w+)", box) for box in boxes]
        self.assertEqual(ops, [["sum"], ["div", "amax"]])
        self.assertIn(r"a\"<b>\\N", dot)


class Examples(CommandTest):
    def test_text_samples_compile(self) -> None:
        samples = sorted((ROOT / "samples/text").glob("*.fuse"))
        self.assertTrue(samples)
        for sample in samples:
            with self.subTest(sample.name):
                self.fusec(sample, "-o", "k.h")

    def test_graphs_in_the_manual_compile(self) -> None:
        pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        text = "".join(page.read_text(encoding="utf-8") for page in pages)
        graphs = re.findall(r"```(?:fuse\n|json\n(?={))(.*?)```", text, re.S)
        self.assertGreaterEqual(len(graphs), 8)
        for graph in graphs:
            with self.subTest(graph):
                self.emit("h", graph=graph)
