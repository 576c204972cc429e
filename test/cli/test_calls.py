"""Extern calls and collectives, from C programs.

Where there are GPUs, FUSEC_TEST_GPUS=N also runs NCCL itself on N of them, and cuSOLVER's sample.
"""

import json
import os
import subprocess
import unittest
from pathlib import Path

from harness import CUDA_INCLUDE_DIR, FUSEC, ROOT, CommandTest

GPUS = int(os.environ.get("FUSEC_TEST_GPUS", "0"))
RANKS = ROOT / "test/cli/ranks"
FAKE_NCCL = ROOT / "test/support/nccl"
EMULATOR = [f"-L{FUSEC.parent}", f"-Wl,-rpath,{FUSEC.parent}", "-lfusec-emulator"]
FOLDERS = [CUDA_INCLUDE_DIR.with_name(name) for name in ("lib", "lib64")]
TOOLKIT = [flag for folder in FOLDERS for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
DRIVER = ["-lcuda"] if GPUS else EMULATOR

CALLS = """\
graph calls
subgraph shifted(total, row)
  next, _ = extern_call("affine", [total + row], [total, row], integers=[1], floats=[1])
  return next, next

input x: f32[M, 3]
input kept: f32[3]
before = kept * 1
y, spare = extern_call("affine", [transpose(x * 2, 0, 1)], [transpose(x, 0, 1), x],
                       integers=[M + 1], floats=[0.5])
old, _ = extern_call("*/ int", [kept], [kept, kept], integers=[0], floats=[1])
kept += 100
_, totals = scan(shifted, [old], [transpose(y, 0, 1)])
z = totals + before
output y, z
"""

PROGRAM = r"""
#include "calls.h"
#include <stdio.h>
#include <string.h>
#define TRY(call) if (call) return printf("line %d\n", __LINE__), 1

static CUstream stream;

/* The emulator's memory is the host's. */
static int affine(const fusec_extern_call *call) {
  const fusec_extern_tensor *x = call->inputs;
  int64_t count = 1;
  TRY(call->input_count != 1 || call->output_count != 2 || strcmp(x->dtype, "f32"));
  TRY(call->integer_count != 1 || call->float_count != 1 || call->stream != stream);
  for (int axis = 0; axis < x->rank; ++axis)
    count *= x->shape[axis];
  for (int i = 0; i < count; ++i) {
    ((float *)call->outputs[1].data)[i] = -1;
    ((float *)call->outputs[0].data)[i] =
        ((float *)x->data)[i] * call->floats[0] + call->integers[0];
  }
  ++*(int *)call->context;
  return 0;
}

static int failing(const fusec_extern_call *call) { return call != NULL; }

int main(void) {
  float x[6] = {1, 2, 3, 4, 5, 6}, kept[3] = {10, 20, 30}, y[6], z[6];
  int count = 0;
  calls_module *module;
  CUdeviceptr workspace;
  calls_args args = {.x = x, .kept = kept, .y = y, .z = z, .M = 2, .extern_context = &count};
  TRY(cuStreamCreate(&stream, 0) || calls_load(&module));
  TRY(cuMemAlloc(&workspace, calls_workspace_size(module, &args)));
  args.affine = affine;
  TRY(calls_launch(module, &args, (void *)workspace, stream) != CALLS_ERROR_NULL_EXTERN || count);
  args.v___int = affine;
  TRY(calls_launch(module, &args, (void *)workspace, stream) || count != 4);
  for (int i = 0; i < 15; ++i)
    printf("%g ", i < 6 ? y[i] : i < 12 ? z[i - 6] : kept[i - 12]);
  args.affine = failing;
  TRY(calls_launch(module, &args, (void *)workspace, stream) != CALLS_ERROR_EXTERN || count != 4);
  return 0;
}
"""


class CallsTest(CommandTest):
    def build(self, *arguments: str | Path) -> None:
        strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-pthread", "-I."]
        command = ["cc", *strict, f"-isystem{CUDA_INCLUDE_DIR}", *arguments]
        subprocess.run(command, cwd=self.folder, check=True)

    def run_program(self) -> str:
        run = subprocess.run([self.folder / "a.out"], capture_output=True, text=True, timeout=120)
        self.assertEqual(run.returncode, 0, run.stdout + run.stderr)
        return run.stdout.strip()

    def test_functions_get_tensors_numbers_and_the_stream(self) -> None:
        self.write("main.c", PROGRAM)
        primitives = self.fusec("-", "--emit=h", "--print-after=simplify", input=CALLS).stderr
        for graph in CALLS, primitives:
            self.write("calls.fuse", graph)
            self.fusec("calls.fuse", "-o", "calls.c", "--for-emulator")
            self.build("main.c", "calls.c", *EMULATOR)
            self.assertEqual(self.run_program(), "4 7 5 8 6 9 25 46 67 33 55 77 110 120 130")
        self.assertNotIn("#include <nccl.h>", self.read("calls.c"))

    def test_the_manifest_names_the_fields(self) -> None:
        manifest = json.loads(self.emit("manifest", graph=CALLS))
        self.assertEqual(manifest["externs"], {"affine": "affine", "*/ int": "v___int"})
        self.assertFalse(manifest["uses_nccl"])
        graph = 'input x: f32[2]\ny = all_reduce(all_reduce(x), "max", "tp")\noutput y'
        manifest = json.loads(self.emit("manifest", graph=graph))
        self.assertEqual(manifest["communicators"], {"": "communicator", "tp": "communicator_tp"})
        self.assertTrue(manifest["uses_nccl"])

    def test_bad_calls_are_refused_at_their_line(self) -> None:
        for call, message in {
            'extern_call("f", [x], [])': "at least one tensor",
            'extern_call("f", [complex(x, x)], [x])': "real numbers",
            f'extern_call("f", [{"x, " * 63}x], [x])': "at most 64 tensors",
            'all_reduce(x, "xor")': "expected sum, product",
            "all_gather_into_tensor(x, 0)": "a positive number of ranks",
            'reduce_scatter_tensor(x, "sum", 2)': "a multiple of 2",
        }.items():
            self.write("g.fuse", f"input x: f32[3]\ny = {call}\noutput y")
            self.assertRegex(self.fusec("g.fuse", "--emit=h", status=1).stderr, f":2:.*{message}")
        self.write("g.fuse", "input x: f32[3]\ny = all_reduce(x)\noutput y")
        self.assertRegex(self.fusec_run("g.fuse", status=1), ":2:.*--for-emulator")

    def test_two_emulated_ranks_agree_with_the_whole_model(self) -> None:
        self.fusec(RANKS / "shard.fuse", "-o", "shard.c", "-DRANKS=2", "--for-emulator")
        stand_in = ["-DEMULATED", f"-I{FAKE_NCCL}", FAKE_NCCL / "FakeNccl.c"]
        self.build("-DRANKS=2", RANKS / "main.c", "shard.c", *stand_in, *EMULATOR)
        self.assertIn("2 ranks agree", self.run_program())

    @unittest.skipUnless(GPUS, "needs GPUs and NCCL")
    def test_nccl_agrees_with_the_whole_model(self) -> None:
        ranks = f"-DRANKS={GPUS}"
        self.fusec(RANKS / "shard.fuse", "-o", "shard.c", ranks, "--no-libraries")
        self.build(ranks, RANKS / "main.c", "shard.c", *TOOLKIT, "-lnccl", *DRIVER)
        self.assertIn(f"{GPUS} ranks agree", self.run_program())

    @unittest.skipUnless((CUDA_INCLUDE_DIR / "cusolverDn.h").exists(), "needs cuSOLVER")
    def test_the_sample_links_with_cusolver(self) -> None:
        sample, device = ROOT / "samples/cusolver", "--no-libraries" if GPUS else "--for-emulator"
        self.fusec(sample / "ridge.fuse", "-o", "ridge.c", device)
        self.build(sample / "main.c", "ridge.c", *TOOLKIT, "-lcusolver", *DRIVER)
        if GPUS:
            self.assertIn(" 0 wrong", self.run_program())
