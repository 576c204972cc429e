"""torch.compile(backend="fusec") against eager, and where it cuts."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from fusec.support import suits_a_library, takes_from_library
from support import DEVICE, TestCase, assert_close
from torch.fx.experimental.proxy_tensor import make_fx


class BackendTest(TestCase):
    def check(self, function: Callable[..., Any], *calls: list[Any], **options: Any) -> list[str]:
        """Compares results, gradients and updates. Gives what the backend said."""
        twin = copy.deepcopy(function)
        compiled = torch.compile(twin, backend="fusec", fullgraph=True, **options)

        def run(model: Any, owner: Any, inputs: list[Any]) -> Any:
            result = model(*inputs)
            state = (
                list(owner.state_dict(keep_vars=True).values()) if hasattr(owner, "eval") else []
            )
            tensors = [x for x in inputs + state if torch.is_tensor(x)]
            leaves = [x for x in tensors if x.requires_grad]
            gradients = torch.autograd.grad(result.sin().sum(), leaves) if leaves else ()
            return result, gradients, tensors

        with self.assertLogs("fusec") as logs:
            for inputs in calls:
                actual = run(compiled, twin, copy.deepcopy(inputs))
                assert_close(actual, run(function, function, inputs), rtol=1e-4, atol=1e-5)
        self.assertEqual({record.levelname for record in logs.records}, {"INFO"})
        return [record.getMessage().rpartition(": ")[0] for record in logs.records]

    def test_large_products_are_left_to_eager_between_fused_parts(self) -> None:
        def function(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
            return F.silu(F.layer_norm(x, [64]) @ w.t()) * x

        x, w = torch.randn(32, 64, requires_grad=True), (torch.randn(64, 64) / 8).requires_grad_()
        said = self.check(function, [x, w])
        self.assertEqual({s for s in said if s.startswith("eager")}, {"eager: aten.mm.default"})
        self.assertEqual(said[1:3], ["fused: native_layer_norm", "fused: silu mul"])

    def test_hopper_takes_narrow_products_and_attention_by_default(self) -> None:
        def function(x: torch.Tensor) -> None:
            narrow, wide = x[0, 0], x[0, 0].float()
            torch.addmm(narrow, narrow, narrow)
            torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(x, x, x)
            torch.mm(wide, wide)
            F.conv2d(x, x)

        graph = make_fx(function)(torch.ones(1, 2, 64, 64, dtype=torch.bfloat16)).graph
        calls = [n for n in graph.nodes if n.op == "call_function" and suits_a_library(n)]

        def taken(arch: str | None, wanted: bool | None = None) -> list[bool]:
            return [takes_from_library(call, arch, wanted) for call in calls]

        self.assertEqual(taken("sm_90"), [True, True, False, True])
        self.assertEqual(taken("sm_80") + taken(None) + taken("sm_90", False), [False] * 12)
        self.assertEqual(taken("sm_80", True), [True] * 4)

    def test_dynamic_sizes_compile_once(self) -> None:
        def function(x: torch.Tensor, n: int) -> torch.Tensor:
            y = torch.cat([x, x[1:] * n]).softmax(-1)
            return y.view(-1)[: y.shape[0]] / y.shape[0] + y[:, -2] + y[-2:, ::2].sum()

        shapes = [(4, 6, 3), (9, 5, -2)]
        calls = [[torch.randn(rows, k, requires_grad=True), n] for rows, k, n in shapes]
        self.assertEqual([s[:5] for s in self.check(function, *calls, dynamic=True)], ["fused"] * 2)

    def test_a_module_updates_its_statistics(self) -> None:
        module = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Hardswish())
        said = self.check(module, [torch.randn(5, 3)])
        self.assertEqual([s[:5] for s in said], ["fused"] * 2)

    def test_unknown_and_refused_ops_are_left_to_eager(self) -> None:
        def function(x: torch.Tensor) -> torch.Tensor:
            x.add_(1)
            spectrum = torch.fft.rfft(x.exp()).abs()
            return spectrum.to(torch.uint64).float() + x.view(torch.int16).view(-1, 2).sum()

        said = self.check(function, [torch.randn(8)])
        self.assertIn("eager: aten._fft_r2c.default", said)
        self.assertIn("eager: aten._to_copy.default", said)

    def test_results_alias_and_are_laid_out_as_in_eager(self) -> None:
        def function(x: torch.Tensor) -> Any:
            y = x.t() + 1
            return y, y[1], x[0]

        x = torch.randn(3, 4)
        y, row, first = torch.compile(function, backend="fusec")(x)
        assert_close((y, row, first), function(x), check_stride=True)
        self.assertEqual((row.data_ptr(), first.data_ptr()), (y[1].data_ptr(), x.data_ptr()))

    def test_dropout_uses_one_mask_in_both_passes(self) -> None:
        x = torch.ones(256, requires_grad=True)
        y = torch.compile(lambda x: F.dropout(x, 0.5), backend="fusec")(x)
        self.assertEqual(set(y.tolist()), {0.0, 2.0})
        assert_close(torch.autograd.grad(y.sum(), x)[0], y)

    def test_every_mode_is_taken(self) -> None:
        x = torch.ones(2, device=DEVICE)
        for mode in torch._inductor.list_mode_options():
            torch.compiler.reset()
            self.assertEqual(self.check(lambda x: -x, [x], mode=mode), ["fused: neg"])
        with self.assertRaisesRegex(Exception, "max-autotune"):
            torch.compile(lambda x: x + 1, backend="fusec", mode="fastest")(x)

    def test_training_under_autocast(self) -> None:
        nn = torch.nn
        layers = (
            nn.LayerNorm(8),
            nn.LayerNorm(8, bias=False),
            nn.LayerNorm(8, elementwise_affine=False),
            nn.RMSNorm(8),
            nn.GroupNorm(2, 4),
            nn.BatchNorm1d(4),
            nn.BatchNorm1d(4).eval(),
            nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
            nn.Sequential(nn.Conv1d(4, 4, 1), nn.PReLU(), nn.Softmax(-1)),
            nn.TransformerEncoderLayer(8, 2, 16, dropout=0),
        )
        x, weights = torch.randn(2, 3, 4, 8, device=DEVICE)

        def gradients(model: Any, dtype: torch.dtype | None) -> torch.Tensor:
            with torch.autocast(DEVICE, dtype, enabled=dtype is not None):
                y = model(x)
            parts = torch.autograd.grad((y * weights).sum(), list(model.parameters()))
            return torch.cat([part.flatten() for part in parts])

        for layer in layers:
            with self.subTest(str(layer)):
                torch.compiler.reset()
                model = nn.Sequential(nn.Linear(8, 8), layer).to(DEVICE)
                exact, eager = gradients(model, None), gradients(model, torch.bfloat16)
                actual = gradients(torch.compile(model, backend="fusec"), torch.bfloat16)
                self.assertLess((actual - exact).norm(), 2 * (eager - exact).norm())

    def test_a_bad_flag_is_an_error(self) -> None:
        compiled = torch.compile(lambda x: x + 1, backend="fusec", options={"flags": ["--nope"]})
        with self.assertRaisesRegex(Exception, "--nope"):
            compiled(torch.ones(2))
