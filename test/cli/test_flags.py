"""What each flag changes."""

import re

from harness import ROOT, CommandTest


class Listings(CommandTest):
    def test_version(self) -> None:
        self.assertRegex(self.fusec("--version").stdout, r"^fusec \d+\.\d+\.\d+\n$")

    def test_the_manual_has_every_flag(self) -> None:
        flags = set(re.findall(r"^  (-[\w-]+)", self.fusec("--help").stdout, re.M))
        self.assertLessEqual({"-o", "-MD", "-Xptxas", "-lineinfo", "--arch"}, flags)
        manual = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
        documented = set(re.findall(r"`(-[\w-]+)", manual))
        self.assertEqual(flags - documented, {"-h", "--version"})

    def test_ops(self) -> None:
        self.assertRegex(self.fusec("--list-ops").stdout, r"(?m)^softmax\b.*int dim")


class Passes(CommandTest):
    def passes(self) -> list[str]:
        return [line.split()[0] for line in self.fusec("--list-passes").stdout.splitlines()]

    def printed(self, *arguments: str) -> list[str]:
        return re.findall(r"===== after (\S+) =====", self.fusec("g.fuse", *arguments).stderr)

    def test_the_manual_shows_what_they_print(self) -> None:
        page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
        [graph] = re.findall(r"```fuse\n(.*?)```", page, re.S)
        self.write("walk.fuse", graph)
        printed = self.fusec("walk.fuse", "--print-after-all", "-o", "walk.ptx").stderr
        shown = "".join(re.findall(r"```ir\n(.*?)```", page, re.S)).splitlines()
        self.assertGreater(len(shown), 30)
        missing = [line for line in shown if line.strip() != "..." and f"\n{line}\n" not in printed]
        self.assertEqual(missing, [])

    def test_print_after(self) -> None:
        self.assertEqual(self.printed("--print-after-all"), self.passes())
        self.assertEqual(self.printed("--print-after", "ptx,read", "-o", "k.h"), ["read", "ptx"])
        self.assertEqual(
            self.printed("--print-after", "schedule", "--arch", "sm_90,sm_80", "-o", "k.h"),
            ["schedule.sm_80", "schedule.sm_90"],
        )

    def test_time_passes(self) -> None:
        times = re.findall(r"(?m)^(\w+) +[\d.]+ ms$", self.fusec("g.fuse", "--time-passes").stderr)
        self.assertEqual(times, [*self.passes(), "total"])

    def test_dumps_of_graphs_compile_again(self) -> None:
        self.fusec(ROOT / "samples/text/softmax.fuse", "--dump-dir", "dumps/all")
        dumps = sorted((self.folder / "dumps/all").iterdir())
        names = [f"{number:02}-{name}" for number, name in enumerate(self.passes(), start=1)]
        self.assertEqual([dump.stem for dump in dumps], names)
        graphs = [dump for dump in dumps if dump.suffix == ".fuse"]
        self.assertGreater(len(graphs), 3)
        for graph in graphs:
            self.fusec(graph, "-o", "k.h")

    def test_explain(self) -> None:
        explanation = self.fusec("g.fuse", "--explain").stdout
        self.assertIn("div", explanation)
        self.assertRegex(explanation, r"\d+ registers")
        result = self.fusec("g.fuse", "--explain", "-o", "-")
        self.assertEqual(result.stderr, explanation)
        self.assertEqual(result.stdout, self.fusec("g.fuse", "-o", "-").stdout)


class Target(CommandTest):
    def test_name(self) -> None:
        self.assertIn("int graph_launch(", self.emit("h"))
        self.assertIn("int own_launch(", self.emit("h", graph="graph own"))
        self.assertIn("int other_launch(", self.emit("h", "--name", "other", graph="graph own"))

    def test_fixed_symbol(self) -> None:
        self.assertRegex(self.emit("h"), r"int64_t M\b")
        self.assertNotRegex(self.emit("h", "-DM=8"), r"int64_t M\b")
        self.assertIn("'N'", self.fusec("-D", "N=8", "g.fuse", status=1).stderr)

    def test_architectures(self) -> None:
        self.assertIn(".target sm_75", self.emit("ptx", "--arch", "sm_75"))
        self.fusec("g.fuse", "-o", "one.fatbin")
        self.fusec("g.fuse", "-o", "all.fatbin", "--arch", "sm_75,sm_80,sm_90,sm_100,sm_120")
        files = self.files()
        self.assertGreater(len(files["all.fatbin"]), 3 * len(files["one.fatbin"]))

    def test_samples_assemble_for_other_architectures(self) -> None:
        for sample in ["rmsnorm_fp8", "scatter_messages", "decode_softmax"]:
            with self.subTest(sample):
                graph = ROOT / f"samples/{sample}.json"
                self.fusec(graph, "-o", "k", "--emit=fatbin", "--arch=sm_75,sm_80,sm_100,sm_120")

    def test_toolkit_search_order(self) -> None:
        for root in ["flag", "home", "path", "found"]:
            self.write(f"{root}/bin/ptxas", f"#!/bin/sh\necho in {root}\nexit 1\n").chmod(0o755)
        environment = {"CUDA_HOME": "home", "CUDA_PATH": "path", "PATH": f"{self.folder}/found/bin"}
        message = self.fusec("g.fuse", "--cuda-path=flag", status=1, env=environment).stderr
        self.assertIn("in flag", message)
        for variable, root in [("CUDA_HOME", "home"), ("CUDA_PATH", "path"), ("PATH", "found")]:
            self.assertIn(f"in {root}", self.fusec("g.fuse", status=1, env=environment).stderr)
            del environment[variable]
        message = self.fusec("g.fuse", "--cuda-path=.", status=1).stderr
        self.assertIn("pip install --target DIR nvidia-cuda-nvcc", message)

    def test_no_pdl(self) -> None:
        graph = "input x: f32[4096, 4096]\ny = x / sum(x)\noutput y"
        self.assertIn("griddepcontrol", self.emit("ptx", graph=graph))
        self.assertNotIn("griddepcontrol", self.emit("ptx", "--no-pdl", graph=graph))

    def test_lineinfo(self) -> None:
        graph = "input x: f32[8, 512]\nm = amax(x, [1], true)\nd = x - m\ny = d / x\noutput y"
        self.write('é "g".fuse', graph)
        self.fusec('é "g".fuse', "-lineinfo", "-o", "k", "--emit", "ptx,cubin")
        self.assertIn(b"_g_.fuse", self.files()["k.cubin"])
        lines: dict[str, set[int]] = {}
        for code in self.read("k.ptx").split("\t.loc\t1 ")[1:]:
            for instruction in re.findall(r"\b(?:max|shfl|sub|div|st\.global)\b", code):
                lines.setdefault(instruction, set()).add(int(code.split()[0]))
        self.assertEqual(lines, {"max": {2}, "shfl": {2}, "sub": {3}, "div": {4}, "st.global": {4}})
        self.assertNotIn(".loc\t", self.emit("ptx", graph=graph))

    def test_ptxas_arguments(self) -> None:
        script = '#!/bin/sh\nprintf "<%s>" "$@"\nexit 1\n'
        self.write("cuda/bin/ptxas", script).chmod(0o755)
        flags = ["--cuda-path", "cuda", "-Xptxas", "-O1,$(a b)", "-Xptxas=-w", "-lineinfo"]
        message = self.fusec(*flags, "g.fuse", status=1).stderr
        self.assertIn("<-O1><$(a b)><-w>", message)
        self.assertRegex(message, "line-?info")


class Numbers(CommandTest):
    def test_fast_math(self) -> None:
        self.assertIn("div.rn.f32", self.emit("ptx"))
        self.assertNotIn("div.rn.f32", self.emit("ptx", "--fast-math"))

    def test_emulate_precision_casts(self) -> None:
        graph = "input x: f16[1024]\ny = x * x + x\noutput y"
        self.assertNotEqual(
            self.emit("ptx", graph=graph),
            self.emit("ptx", "--emulate-precision-casts", graph=graph),
        )

    def test_autocast(self) -> None:
        graph = "input x: f16[8]\ny = exp(x) with autocast={}\noutput y"
        self.assertIn('"f32"', self.emit("manifest", "--autocast=f16", graph=graph.format("true")))
        off = self.emit("manifest", "--autocast=f16", graph=graph.format("false"))
        self.assertNotIn('"f32"', off)

    def test_index_errors(self) -> None:
        graph = "input x: f32[8]\ninput i: i64[4]\ny = index_select(x, 0, i)\noutput y"
        self.assertNotIn("*device_status;", self.emit("h", graph=graph))
        self.assertIn("*device_status;", self.emit("h", "--index-errors", "flag", graph=graph))
