"""samples/chat, built as its README says: against the emulator, and for a GPU if there is one.

FUSEC_EMULATOR names the folder that has libfusec-emulator.so.
"""

import os
import runpy
import shutil
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

import torch
import transformers
from fusec.toolchain import find_cuda, find_program, tool_environment
from support import TestCase

transformers.logging.disable_progress_bar()

SAMPLE = Path(__file__).resolve().parents[2] / "samples/chat"
TINY = {
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
}
SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e5},
    "tie_word_embeddings": True,
    "initializer_range": 1 / 24,
}


class ChatCase(TestCase):
    def save_model(self, sizes):
        """In bf16 and in shards, as published models are. Gives it in f32."""
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).eval()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.copy_(parameter.bfloat16())
        weights = {name: x.bfloat16() for name, x in model.named_parameters()}
        self.checkpoint, size = self.folder / "model", model.num_parameters()
        model.save_pretrained(self.checkpoint, state_dict=weights, max_shard_size=size)
        return model

    def build(self, dtype, *settings):
        for name in "Makefile", "chat.c":
            shutil.copy(SAMPLE / name, self.folder)
        options = ["-o", str(self.folder / "llm.json"), "--sample", "--dtype", dtype]
        with mock.patch.object(sys, "argv", ["", str(self.checkpoint), *options]):
            runpy.run_module("fusec.huggingface", run_name="__main__")
        tools = [f"FUSEC={find_program('fusec')}", f"CUDA_HOME={find_cuda()}"]
        make = ["make", "-s", *tools, "CFLAGS=-O1 -std=c99 -Wall -Wextra -Werror", *settings]
        subprocess.run(make, cwd=self.folder, env=tool_environment(), check=True)

    def run_chat(
        self, requests, most, temperature=0, top_k=1, top_p=1, seed=0, stop=(), context=24
    ):
        """Each request has a position and tokens."""
        settings = [context, most, temperature, top_k, top_p, seed, *stop]
        text = "".join(f"{at} {len(new)} {' '.join(map(str, new))}\n" for at, new in requests)
        command = [self.folder / "build/chat", self.checkpoint, *map(str, settings)]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    def answers(self, *args, **kwargs):
        done = self.run_chat(*args, **kwargs)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return [list(map(int, line.split())) for line in done.stdout.splitlines()]

    @torch.no_grad()
    def logits_of(self, model, prompt, answer):
        """Those from which each token of the answer is drawn."""
        tokens = torch.tensor([prompt + answer[:-1]], device=model.device)
        return model(tokens).logits[0, len(prompt) - 1 :].float().cpu()

    def check_greedy_conversation(self, model, length, count, context):
        first, more = (torch.randint(300, (n,)).tolist() for n in (length, 3))
        tokens = torch.tensor([first], device=model.device)
        greedy = model.generate(tokens, max_new_tokens=count, do_sample=False, eos_token_id=None)
        history = greedy[0].tolist()
        requests = [(0, first), (len(history) - 1, history[-1:] + more)]
        one, two = self.answers(requests, count, top_k=50, context=context)
        self.assertEqual(one, history[length:])
        self.assertEqual(len(two), count)
        self.assertEqual(two, self.logits_of(model, history + more, two).argmax(-1).tolist())
        return first, one

    def check_draws(self, model, prompt, count):
        """Every token that the three settings allow is drawn, and no other."""
        logits = self.logits_of(model, prompt, [0])
        requests = [(0, prompt)] + [(len(prompt) - 1, prompt[-1:])] * count
        for temperature, top_k, top_p in (2.0, 3, 1.0), (0.5, 6, 0.55):
            scores = transformers.TopKLogitsWarper(top_k)(None, logits / temperature)
            scores = transformers.TopPLogitsWarper(top_p)(None, scores)
            drawn = {token for (token,) in self.answers(requests, 1, temperature, top_k, top_p)}
            self.assertEqual(drawn, set(scores[0].isfinite().nonzero()[:, 0].tolist()))


@unittest.skipUnless(os.environ.get("FUSEC_EMULATOR"), "needs libfusec-emulator.so")
class EmulatorTest(ChatCase):
    def test_a_tiny_model(self):
        model = self.save_model(TINY)
        self.build("f32", f"EMULATOR={os.environ['FUSEC_EMULATOR']}")
        prompt, answer = self.check_greedy_conversation(model, 10, 5, 24)
        self.check_draws(model, prompt, 24)

        stopped = self.answers([(0, prompt)], 5, stop=[answer[2]])
        self.assertEqual(stopped, [answer[: answer.index(answer[2]) + 1]])
        self.assertEqual(self.answers([(0, prompt)], 5, context=11), [answer[:2]])
        for request, fault in (
            ((0, [300]), "a token"),
            ((1, [5]), "position"),
            ((0, [5] * 25), "fit"),
        ):
            self.assertIn(fault, self.run_chat([request], 1).stderr)
        next(self.checkpoint.glob("*.safetensors")).write_bytes(b"")
        self.assertIn(".safetensors", self.run_chat([], 1).stderr)


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class GpuTest(ChatCase):
    def build_full_size(self, dtype):
        model = self.save_model(SMOLLM2_135M).cuda()
        self.build(dtype, "FUSECFLAGS=--arch sm_{}{}".format(*torch.cuda.get_device_capability()))
        return model

    def test_f32_gives_pytorchs_tokens(self):
        model = self.build_full_size("f32")
        prompt, _ = self.check_greedy_conversation(model, 150, 20, 256)
        self.check_draws(model, prompt[:10], 200)

    def test_bf16_is_as_close_to_f32_as_pytorch_is(self):
        """A greedy token may trail the best by the errors of two logits."""
        model, prompt = self.build_full_size("bf16"), torch.randint(49152, (150,)).tolist()
        (answer,) = self.answers([(0, prompt)], 40, context=256)
        self.assertEqual(len(answer), 40)
        narrow = type(model).from_pretrained(self.checkpoint, dtype=torch.bfloat16).cuda()
        exact, eager = (self.logits_of(each, prompt, answer) for each in (model, narrow))
        shortfall = exact.amax(-1) - exact[range(len(answer)), answer]
        self.assertLessEqual(shortfall.max(), 2 * (eager - exact).abs().max())
