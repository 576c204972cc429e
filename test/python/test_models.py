"""Whole models, exported with a symbolic size and run in the emulator."""

import copy
import os
import unittest

import fusec
import torch
from networks import Gpt2, LlamaStep, ResNet18, randomized
from support import TestCase
from torch.export import Dim


class ModelTest(TestCase):
    def assert_right(self, result: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor) -> None:
        """Against a run in f64, it may err by twice eager's worst and a unit of the largest."""
        self.assertEqual((result.shape, result.dtype), (eager.shape, eager.dtype))
        error, eager_error = (float((x - exact).abs().max()) for x in (result, eager))
        unit = float(exact.abs().max()) * torch.finfo(eager.dtype).eps
        self.assertLessEqual(error, 2 * eager_error + unit)

    def check(
        self, model: torch.nn.Module, example: torch.Tensor, sizes: dict, *inputs: torch.Tensor
    ) -> None:
        model = model.eval().requires_grad_(False)
        compiled = fusec.compile(fusec.export(model, (example,), dynamic_shapes=[sizes]))
        exact = copy.deepcopy(model).double()
        for x in inputs:
            self.assert_right(
                compiled(x), model(x), exact(x.double() if x.is_floating_point() else x)
            )


class SmallModels(ModelTest):
    def test_gpt2_takes_any_length(self) -> None:
        model = randomized(Gpt2(layers=2, width=32, head_size=16, vocabulary=101))
        example, *inputs = (torch.randint(101, (2, length)) for length in (16, 3, 21))
        self.check(model, example, {1: Dim("tokens", max=32)}, *inputs)

    def test_resnet18_takes_any_batch(self) -> None:
        model = randomized(ResNet18(width=4, classes=10))
        example, images = (torch.randn(batch, 3, 32, 32) for batch in (2, 3))
        self.check(model, example, {0: Dim("batch", max=64)}, images)

    def test_an_export_takes_autocast(self) -> None:
        sizes = {"layers": 1, "width": 64, "head_size": 8, "vocabulary": 101, "context": 16}
        model = randomized(LlamaStep(**sizes))
        eager, exact = copy.deepcopy(model), copy.deepcopy(model).double()
        step = (torch.tensor([[7]]), torch.tensor([4]))
        compiled = fusec.compile(fusec.export(model, step), ["--autocast=bf16"])
        with torch.autocast("cpu", torch.bfloat16):
            expected = eager(*step)
        self.assert_right(compiled(*step), expected, exact(*step))

    def test_a_llama_step_updates_its_caches(self) -> None:
        sizes = {"layers": 2, "width": 64, "head_size": 8, "vocabulary": 101, "context": 16}
        model = randomized(LlamaStep(**sizes))
        eager, exact = copy.deepcopy(model), copy.deepcopy(model).double()
        steps = [(torch.randint(101, (1, 1)), torch.tensor([position])) for position in (4, 5)]
        compiled = fusec.compile(fusec.export(model, steps[0]))
        for step in steps:
            self.assert_right(compiled(*step), eager(*step), exact(*step))
        for caches in zip(model.buffers(), eager.buffers(), exact.buffers(), strict=True):
            self.assert_right(*caches)


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, use_cache=False).logits


@unittest.skipUnless(os.environ.get("FUSEC_PUBLISHED_MODELS"), "downloads weights")
class PublishedModels(ModelTest):
    def test_gpt2(self) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        name = "openai-community/gpt2"
        text = "A compiler that fuses tensor operations reads each of its inputs only once, and so"
        tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
        model = Logits(AutoModelForCausalLM.from_pretrained(name))
        self.check(model, tokens[:, :10].clone(), {1: Dim("tokens", max=1024)}, tokens)

    def test_resnet18(self) -> None:
        import timm

        model = timm.create_model("resnet18.a1_in1k", pretrained=True)
        example, images = (torch.randn(batch, 3, 224, 224) for batch in (4, 2))
        self.check(model, example, {0: Dim("batch", max=256)}, images)
