"""A worker that hangs or dies costs one job. The worker runs a script in fusec-run's place."""

import tempfile
import unittest
from pathlib import Path

from tools.bench.build import Build
from tools.bench.cases import Case
from tools.bench.jobs import Job, Settings
from tools.bench.worker import Worker

X = {"name": "x", "dtype": "f32", "shape": [8], "strides": [1]}
GRAPH = {"inputs": [X], "nodes": [], "outputs": []}
MANIFEST = {"inputs": [X], "outputs": [], "symbols": []}
# Its fourth argument is the build's flags, and its parent is the worker.
SCRIPT = r"""#!/bin/sh
case $4 in
  crash) kill -9 $PPID ;;
  hang) sleep 4 ;;
esac
printf '\2\0\0\0\0\0\0\0{}'
"""


class WorkerTest(unittest.TestCase):
    def test_the_culprit_is_named_and_the_next_job_runs(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "fusec-run")
            script.write_text(SCRIPT)
            script.chmod(0o755)
            worker = Worker(Settings("reference", script, check=False, launch_only=False, rounds=1))
            self.addCleanup(worker.stop)
            for flags, timeout, expected in [
                ("crash", 60, {"fusec crash": ["the worker crashed"]}),
                ("fine", 60, {"fusec": [], "fusec fine": []}),
                ("hang", 2, {"fusec hang": ["no answer in 2 s"]}),
                ("fine", 60, {"fusec": [], "fusec fine": []}),
            ]:
                builds = tuple(Build(Path(), f, GRAPH, MANIFEST, Path(), 0) for f in ("", flags))
                results = worker.run(Job("g", Case({}), builds, 0), timeout)
                self.assertEqual({r.contender: r.faults for r in results}, expected)
