"""Graphs with weights, state and entries: their two forms, their errors, and C programs."""

import json
import os
import subprocess
from pathlib import Path

from checkpoints import pack, write_checkpoint
from harness import CUDA_INCLUDE_DIR, FUSEC, ROOT, CommandTest

MODULE = """\
graph tally
symbol slots with max=16, hint=4
weight w: f32[2, 3] with aliases=[tied.w]
weight unused: f32[5]
state totals: f32[slots, 2]
doubled = w * 2

entry add
input x: f32[3]
input slot: i64
totals[slot] += doubled @ x

entry read
y = cumsum(totals, 0)
output y
"""

PROGRAM = r"""
#include "tally.h"
#include <stdio.h>
#define TRY(call) if (call) return printf("line %d\n", __LINE__), 1

int main(int argc, char **argv) {
  tally_module *module;
  tally_state first = {.slots = 2}, second = {.slots = 3};
  const float x[3] = {1, 10, 100};
  float y[6];
  int64_t shape[2];
  CUdeviceptr in, out, workspace;
  TRY(argc != 2 || cuInit(0) || cuMemAlloc(&in, sizeof x) || cuMemAlloc(&out, sizeof y));
  TRY(cuMemAlloc(&workspace, 1 << 20) || cuMemcpyHtoD(in, x, sizeof x));
  TRY(tally_load(&module));
  TRY(tally_allocate_state(module, &first) || tally_allocate_state(module, &second));

  tally_add_args add = {.x = (void *)in, .slot = 1, .state = &first};
  TRY(tally_add_launch(module, &add, (void *)workspace, NULL) != TALLY_ERROR_WEIGHTS);
  TRY(tally_load_weights(module, argv[1]));
  TRY(tally_add_launch(module, &add, (void *)workspace, NULL));
  add.state = &second, add.slot = 0;
  TRY(tally_add_launch(module, &add, (void *)workspace, NULL));
  TRY(tally_add_launch(module, &add, (void *)workspace, NULL));
  add.state = NULL;
  TRY(tally_add_launch(module, &add, (void *)workspace, NULL) != TALLY_ERROR_NULL_ARGUMENT);

  for (int i = 0; i < 3; ++i) {
    const tally_read_args read = {.y = (void *)out, .state = i ? &second : &first};
    TRY(i == 2 && tally_clear_state(module, &second, NULL));
    TRY(tally_read_launch(module, &read, (void *)workspace, NULL));
    TRY(tally_read_shape(&read, "y", shape, NULL) || cuMemcpyDtoH(y, out, sizeof y));
    for (int k = 0; k < shape[0] * shape[1]; ++k)
      printf("%g ", y[k]);
    printf("\n");
  }
  tally_free_state(module, &first);
  tally_free_state(module, &second);
  tally_unload(module);
  return first.totals != NULL;
}
"""


class FormsTest(CommandTest):
    def test_both_forms_say_the_same(self) -> None:
        as_json = self.emit("json", graph=MODULE)
        self.assertEqual(self.emit("json", graph=self.emit("text", graph=as_json)), as_json)
        graph = json.loads(as_json)
        self.assertEqual([i["role"] for i in graph["inputs"]], ["weight", "weight", "state"])
        self.assertEqual(list(graph["entries"]), ["add", "read"])

    def test_the_new_keywords_are_still_names(self) -> None:
        graph = "input weight: f32[2]\nstate = weight + 1\nentry = state * 2\noutput entry\n"
        self.assertEqual(json.loads(self.emit("json", graph=graph))["outputs"], ["entry"])

    def test_the_manifest_describes_each_part(self) -> None:
        manifest = json.loads(self.emit("manifest", graph=MODULE))
        weight = {"name": "w", "aliases": ["tied.w"], "dtype": "f32", "shape": [2, 3]}
        self.assertEqual(manifest["weights"], [weight | {"borrowed": False}])
        self.assertEqual([s["name"] for s in manifest["state"]["symbols"]], ["slots"])
        add, read = manifest["entries"].values()
        self.assertEqual([field["name"] for field in add["fields"]], ["x", "slot", "state"])
        self.assertEqual(read["functions"]["launch"]["name"], "tally_read_launch")
        self.assertEqual(read["outputs"][0]["shape"], ["slots", 2])

    def test_a_symbol_of_one_entry_can_be_fixed(self) -> None:
        graph = "entry a\ninput x: f32[M]\noutput x\nentry b\ninput x: f32[N]\noutput x\n"
        entries = json.loads(self.emit("manifest", "-D", "N=3", graph=graph))["entries"]
        self.assertEqual([e["inputs"][0]["shape"] for e in entries.values()], [["M"], [3]])

    def test_mistakes_are_located(self) -> None:
        for graph, message in [
            ("weight w: f32[N]", "1:8: error: the shape of the weight 'w' must be constant"),
            ("weight w: f32", "1:8: error: the weight 'w' needs a shape"),
            ("weight w: f32[2]\nw += 1", "1:8: error: the weight 'w' is written in place"),
            ("state s: f32[2] with strides=[2]", "1:7: error: the state 's' is contiguous"),
            ("input n: i64\nstate s: f32[n]", "2:7: error: the shape of the state 's' must not"),
            ("input x: f32[2] with aliases=[y]", "1:31: error: only a weight has aliases"),
            ("weight a: f32[] with aliases=[b]\nweight b: f32[]", "'b' already names a weight"),
            ("entry a\nweight w: f32[2]", "2:8: error: entries share their weights and state"),
            ("entry a\nentry a", "2:7: error: the entry 'a' is already defined"),
            ("input x: f32[]\noutput x\nentry a", "2:8: error: in a graph with entries"),
        ]:
            self.assertIn(message, self.fusec("-", input=graph, status=1).stderr)
        wrong_entry = self.fusec("-", "--entry", "reed", input=MODULE, status=1)
        self.assertIn("no entry 'reed'; did you mean 'read'?", wrong_entry.stderr)


class RunTest(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.write("tally.fuse", MODULE)
        write_checkpoint(self.folder / "model.safetensors", {"tied.w": ("F16", [2, 3], range(6))})

    def test_fusec_run_takes_an_entry_and_a_checkpoint(self) -> None:
        write_checkpoint(self.folder / "in.safetensors", {"x": ("F32", [3], [1, 10, 100])})
        files = ["--weights", ".", "--inputs", "in.safetensors", "--outputs", "out.safetensors"]
        command = ["tally.fuse", *files, "--scalar", "slot=1", "--size", "slots=2", "--check"]
        self.assertIn("choose one with --entry", self.fusec_run(*command, status=1))
        self.fusec_run(*command, "--entry", "add")
        self.assertTrue(self.files()["out.safetensors"].endswith(pack("F32", [0, 0, 420, 1086])))
        onto_the_weights = [*command[:6], "model.safetensors", *command[7:], "--entry", "add"]
        self.assertIn("model.safetensors", self.fusec_run(*onto_the_weights, status=1))

    def test_two_states_share_one_set_of_weights(self) -> None:
        self.fusec("tally.fuse", "-o", "tally.c", "--for-emulator")
        self.write("main.c", PROGRAM)
        strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
        library = [f"-L{FUSEC.parent}", f"-Wl,-rpath,{FUSEC.parent}", "-lfusec-emulator"]
        build = ["cc", *strict, f"-isystem{CUDA_INCLUDE_DIR}", "main.c", "tally.c", *library]
        subprocess.run(build, cwd=self.folder, check=True)
        run = subprocess.run([self.folder / "a.out", self.folder], capture_output=True, text=True)
        expected = ["0 0 420 1086 ", "840 2172 840 2172 840 2172 ", "0 0 0 0 0 0 "]
        self.assertEqual((run.returncode, run.stdout.splitlines()), (0, expected), run.stderr)


class DevicesTest(CommandTest):
    """fusec-run against a stand-in for the driver, which runs nothing."""

    def run_on(self, sm: int, *flags: str, status: int = 0) -> str:
        driver = Path(self.folder, "libcuda.so.1")
        fakes = [ROOT / "test/support" / name for name in ("FakeDriver.c", "FakeProgram.c")]
        if not driver.exists():
            command = ["cc", "-shared", "-fPIC", f"-isystem{CUDA_INCLUDE_DIR}", "-o", driver]
            subprocess.run([*map(str, command), *fakes], check=True)
        env = os.environ | {"LD_LIBRARY_PATH": str(self.folder), "FAKE_SM": str(sm)}
        return self.fusec_run("g.fuse", "--size", "M=2", *flags, env=env, status=status)

    def test_a_gpu_that_is_too_old_leaves_the_emulator(self) -> None:
        self.assertIn("device: emulator", self.run_on(70, "--check"))
        self.assertIn("sm_70, which is too old", self.run_on(70, "--device", "gpu", status=1))

    def test_an_unknown_gpu_takes_the_nearest_older_architecture(self) -> None:
        for sm in 91, 130:
            self.assertIn(f"device: gpu (Stand-in 0, sm_{sm})", self.run_on(sm))
