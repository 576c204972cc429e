"""A timed job from start to end, on a pretended GPU whose clock the contenders advance."""

import collections
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from tools.bench import measure, timing
from tools.bench.build import Build
from tools.bench.cases import Case
from tools.bench.jobs import Job, Result, Settings
from tools.bench.peers import tuning_options
from tools.bench.reference import Program

X = {"name": "x", "field": "x", "dtype": "f32", "shape": [8], "strides": [1]}
GRAPH = {"inputs": [X], "nodes": [{"op": "neg", "out": "y", "args": ["x"]}], "outputs": ["y"]}
MANIFEST = {
    "inputs": [X],
    "outputs": [X | {"name": "y", "field": "y"}],
    "symbols": [],
    "uses_random": False,
}


class PretendedGpu:
    """A stub takes the microseconds that its library is named for, or fails as that name says."""

    def __init__(self) -> None:
        self.now = 0.0
        self.is_lost = False
        self.captured: list[float] = []
        self.replayed: list[float] = []
        self.pointers: dict[str, set[tuple[int, int]]] = collections.defaultdict(set)

    def synchronize(self) -> None:
        if self.is_lost:
            raise RuntimeError("illegal address")

    def stub(self, library: Path, manifest: Any) -> mock.Mock:
        def launch(fields: Any, workspace: int, stream: int) -> None:
            if library.name == "raises":
                raise RuntimeError("no launch")
            self.is_lost = library.name == "faults"
            self.captured.append(0 if self.is_lost else float(library.name))
            self.pointers[library.name].add((fields["x"], fields["y"]))

        def trace(call: Callable[[], None]) -> list[str]:
            call()
            self.pointers[library.name].clear()
            return ["kernel"]

        module = mock.Mock(manifest=manifest)
        return mock.Mock(
            module=module, args=dict, workspace_size=lambda _: 0, launch=launch, trace=trace
        )

    def graph(self, keep_graph: bool) -> mock.Mock:
        durations: list[float] = []

        def replay() -> None:
            self.now += sum(durations)
            self.replayed.append(durations[0])

        return mock.Mock(
            capture_begin=self.captured.clear,
            capture_end=lambda: durations.extend(self.captured or [4000]),
            replay=replay,
        )

    def event(self, enable_timing: bool) -> mock.Mock:
        event = mock.Mock()
        event.record = lambda: setattr(event, "time", self.now)
        event.elapsed_time = lambda stop: (stop.time - event.time) / 1000
        return event


class TimedJobTest(unittest.TestCase):
    def run_job(self, *libraries: str, peers: tuple[str, ...] = ()) -> dict[str, Result]:
        self.gpu = gpu = PretendedGpu()
        cuda = mock.Mock(synchronize=gpu.synchronize, CUDAGraph=gpu.graph, Event=gpu.event)
        cuda.memory_reserved.return_value = cuda.get_device_properties().total_memory = 0
        builds = tuple(Build(Path(), n, GRAPH, MANIFEST, Path(n), 0) for n in libraries)
        job = Job("g", Case({}, timed=True), builds, 300_000_000, 160 * 10**9, peers=peers)
        with (
            mock.patch("torch.cuda", cuda),
            mock.patch("torch.compiler.reset"),
            mock.patch.multiple(measure, GPU="cpu", TracedStub=gpu.stub),
            mock.patch.object(timing, "copy_bytes_per_us", return_value=3e6),
            mock.patch.object(timing.Recording, "nodes_per_call", return_value=1),
        ):
            settings = Settings("gpu", Path(), check=False, launch_only=False, rounds=5)
            measurer = measure.Measurer(settings, announce=lambda _: None)
            results = {result.contender: result for result in measurer.run(job)}
            self.can_go_on = measurer.can_go_on()
        return results

    def test_contenders_share_buffers_and_take_turns(self) -> None:
        results = self.run_job("250", "500", peers=("eager",))
        times = {name: (r.microseconds, r.floor_microseconds) for name, r in results.items()}
        self.assertEqual(
            times, {"fusec 250": (250, 200), "fusec 500": (500, 200), "eager": (2000, 200)}
        )
        self.assertEqual(len(self.gpu.pointers["250"]), 2)
        self.assertEqual(self.gpu.pointers["250"], self.gpu.pointers["500"])
        last_round = collections.Counter(self.gpu.replayed[-32:])
        self.assertEqual(last_round, {250: 20, 500: 10, 4000: 2})

    def test_an_error_costs_one_contender(self) -> None:
        results = self.run_job("raises", "500")
        self.assertIn("no launch", results["fusec raises"].faults[0])
        self.assertEqual(results["fusec 500"].microseconds, 500)
        self.assertTrue(self.can_go_on)

    def test_a_cuda_fault_is_blamed_on_its_contender(self) -> None:
        results = self.run_job("250", "faults", "500")
        self.assertEqual(list(results), ["fusec faults"])
        self.assertIn("illegal address", results["fusec faults"].faults[0])
        self.assertFalse(self.can_go_on)


class TuningTest(unittest.TestCase):
    def test_only_products_get_max_autotune(self) -> None:
        for op in ["linear", "matmul", "addmm", "_scaled_mm", "conv2d"]:
            graph = GRAPH | {"nodes": [{"op": op, "out": "y"}]}
            self.assertEqual(tuning_options(Program(graph, {}, "cpu")), {"max_autotune": True})
        for op in ["neg", "lgamma", "convert_element_type", "upsample_bilinear2d"]:
            graph = GRAPH | {"nodes": [{"op": op, "out": "y"}]}
            self.assertNotIn("max_autotune", tuning_options(Program(graph, {}, "cpu")))
