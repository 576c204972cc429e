"""How names become graphs, and builds become jobs."""

import tempfile
import unittest
from pathlib import Path

from tools.bench.build import Build, build
from tools.bench.options import ROOT
from tools.bench.subjects import Coverage, Subject, find_graph, jobs_of

SAMPLES = ROOT / "samples"
GRAPH = {"symbols": {"M": {"hint": 64}}, "meta": {"flops": 1000}}


def built(flags: str = "", rows: int | str = "M") -> Build:
    symbols = [{"name": "M", "min": 0, "multiple_of": 1, "hint": 64}] if rows == "M" else []
    x = {"name": "x", "dtype": "f32", "shape": [rows], "strides": [1]}
    return Build(
        Path(), flags, GRAPH, {"symbols": symbols, "inputs": [x], "outputs": []}, Path(), 0
    )


class SubjectsTest(unittest.TestCase):
    def test_samples_are_found_in_any_folder(self) -> None:
        for name, path in [
            ("linear_gelu", "products/linear_gelu.fuse"),
            ("rope", "rope.json"),
            ("text/rope", "text/rope.fuse"),
        ]:
            self.assertEqual(find_graph(name, SAMPLES), SAMPLES / path)
        self.assertRaisesRegex(
            ValueError, "project/rmsnorm or text", find_graph, "rmsnorm", SAMPLES
        )
        self.assertRaisesRegex(ValueError, "no file or sample", find_graph, "absent", SAMPLES)

    def test_a_graph_with_weights_is_refused_by_name(self) -> None:
        with (
            tempfile.TemporaryDirectory() as folder,
            self.assertRaisesRegex(ValueError, "g.fuse declares weights or state"),
        ):
            source = Path(folder, "g.fuse")
            source.write_text("input x: f32[4]\nweight w: f32[4]\ny = x * w\noutput y\n")
            build(ROOT / "build/bin/fusec", source, "", Path(folder), link=False)

    def test_builds_at_the_same_sizes_share_a_job(self) -> None:
        builds = [built(), built("-D M=8", 8), built("-D M=64", 64)]
        jobs = jobs_of(Subject("g", Path()), builds, Coverage(True, 0))
        self.assertEqual([job.builds for job in jobs], [(builds[0], builds[2]), (builds[1],)])

    def test_flops_count_only_at_the_hints(self) -> None:
        for rows, flops in [(64, 1000), (8, 0)]:
            (job,) = jobs_of(Subject("g", Path()), [built()], Coverage(True, 0, sizes={"M": rows}))
            self.assertEqual((job.flops, job.bytes_moved), (flops, 4 * rows))

    def test_only_timed_cases_have_peers(self) -> None:
        coverage = Coverage(True, 1 << 20, ("eager",), awkward=True)
        timed, *others = jobs_of(Subject("g", Path()), [built()], coverage)
        self.assertEqual(timed.peers, ("eager",))
        self.assertEqual({job.peers for job in others}, {()})
