"""The random modules are valid graphs of the promised size."""

import tempfile
import unittest
from pathlib import Path

from tools.bench import module_graphs
from tools.bench.build import read_graph
from tools.bench.jobs import Result
from tools.bench.modules import summary
from tools.bench.options import ROOT


class ModulesTest(unittest.TestCase):
    def test_a_seed_gives_one_graph_that_compiles(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for seed in range(30):
                text = module_graphs.draw_module(seed)
                self.assertEqual(text, module_graphs.draw_module(seed))
                path = Path(scratch) / "module.fuse"
                path.write_text(text)
                graph = read_graph(ROOT / "build/bin/fusec", path, Path(scratch))
                self.assertGreaterEqual(len(graph["nodes"]), 3)

    def test_the_summary_takes_the_better_peer(self) -> None:
        times = {"fusec": 10, "eager": 40, "inductor": 20}
        results = [Result("seed1", "", name, microseconds=time) for name, time in times.items()]
        lines = summary(results, {"seed1": "# linear, relu\n"}, "fusec")
        self.assertIn("2.000 times", lines[0])
        self.assertIn("linear, relu", lines[1])
