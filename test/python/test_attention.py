"""The ops for attention and its gradient, beside autograd on the spelled-out formula."""

import itertools

import torch
from exporting import ExportCase, exported
from torch.nn.attention import varlen
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

aten = torch.ops.aten
QUERIES, KEYS, HEAD = 20, 24, 24


def operands(dtype, key_heads=2):
    """A query, a key, a value, and the result's gradient."""
    shapes = [(2, QUERIES), (key_heads, KEYS), (key_heads, KEYS), (2, QUERIES)]
    return [torch.randn(1, *shape, HEAD).to(dtype) for shape in shapes]


def by_autograd(query, key, value, grad, bias=0.0, factors=1.0):
    leaves = [x.double().requires_grad_() for x in (query, key, value)]
    group = query.shape[1] // key.shape[1]
    keys, values = (x.repeat_interleave(group, 1) for x in leaves[1:])
    weights = (leaves[0] @ keys.mT * HEAD**-0.5 + bias).softmax(-1) * factors
    result = weights @ values
    return [result.detach(), *torch.autograd.grad(result, leaves, grad.double())]


def hidden_unless(seen):
    return torch.where(seen, 0.0, -torch.inf)


def causal(diagonal):
    return hidden_unless(torch.ones(QUERIES, KEYS, dtype=torch.bool).tril(diagonal))


def for_cpu(q, k, v, grad):
    out, total = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, True)
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    return out, *backward(grad, q, k, v, out, total, 0.0, True)


def flash(q, k, v, grad, p=0.0):
    out, total, *starts, m, n, seed, offset, _ = aten._scaled_dot_product_flash_attention(
        q, k, v, p, True
    )
    backward = aten._scaled_dot_product_flash_attention_backward
    return out, *backward(grad, q, k, v, out, total, *starts, m, n, p, True, seed, offset)


def efficient(q, k, v, grad, p=0.0, bias=None, wants_bias=False):
    out, total, *state = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, p, True)
    wanted = [True, True, True, wants_bias]
    backward = aten._scaled_dot_product_efficient_attention_backward
    return out, *backward(grad, q, k, v, bias, out, total, *state, p, wanted, True)[: sum(wanted)]


def cudnn(q, k, v, grad, p=0.0):
    out, total, *starts, m, n, seed, offset, _ = aten._scaled_dot_product_cudnn_attention(
        q, k, v, None, True, p, True
    )
    backward = aten._scaled_dot_product_cudnn_attention_backward
    return out, *backward(grad, q, k, v, out, total, seed, offset, None, *starts, m, n, p, True)


class AttentionTest(ExportCase):
    def run_export(self, function, *inputs):
        return exported(function, inputs)(*inputs)

    def assert_near(self, results, expected):
        """To a few roundings of the largest element."""
        for result, wanted in zip(results, expected, strict=True):
            bound = 8 * torch.finfo(result.dtype).eps * wanted.abs().max().item()
            torch.testing.assert_close(result.double(), wanted.double(), rtol=0, atol=bound)

    def test_each_back_end_has_autograds_gradients(self):
        cases = [(for_cpu, 0, 1), (flash, KEYS - QUERIES, 1), (efficient, 0, 2), (cudnn, 0, 2)]
        for (function, diagonal, heads), dtype in itertools.product(
            cases, (torch.float16, torch.float32)
        ):
            with self.subTest(function=function.__name__, dtype=dtype):
                inputs = operands(dtype, heads)
                expected = by_autograd(*inputs, causal(diagonal))
                self.assert_near(self.run_export(function, *inputs), expected)

    def test_a_bias_has_a_gradient(self):
        inputs, bias = operands(torch.float16), torch.randn(1, 2, QUERIES, KEYS).half()
        results = self.run_export(
            lambda *x: efficient(*x[:4], bias=x[4], wants_bias=True), *inputs, bias
        )
        leaf = bias.double().requires_grad_()
        query, key, value, grad = (x.double() for x in inputs)
        result = (query @ key.mT * HEAD**-0.5 + leaf + causal(0)).softmax(-1) @ value
        self.assert_near(results[4:], torch.autograd.grad(result, leaf, grad))

    def test_the_gradient_drops_what_the_result_dropped(self):
        for function, diagonal in (flash, KEYS - QUERIES), (efficient, 0), (cudnn, 0):
            with self.subTest(function=function.__name__):
                query, key, _, grad = operands(torch.float16)
                # With these values, the result is the weights.
                inputs = query, key, torch.eye(KEYS).expand(1, 2, -1, -1).half(), grad
                results = self.run_export(lambda *x, f=function: f(*x, p=0.25), *inputs)
                kept = results[0] != 0
                seen = (causal(diagonal) == 0).expand_as(kept)
                self.assertAlmostEqual(kept[seen].float().mean().item(), 0.75, delta=0.08)
                self.assert_near(results, by_autograd(*inputs, causal(diagonal), kept / 0.75))

    def test_packed_sequences_see_only_themselves(self):
        starts = torch.tensor([0, 7, 7, 20], dtype=torch.int32)
        key_starts = torch.tensor([0, 9, 11, 24], dtype=torch.int32)
        i, j = torch.arange(QUERIES)[:, None], torch.arange(KEYS)
        same = torch.where(i < 7, j < 9, j >= 11)
        ago = torch.where(i < 7, i + 2, i + 4) - j
        windows = {
            (-1, -1): same,
            (-1, 0): same & (ago >= 0),
            (3, 1): same & (ago.sub(1).abs() <= 2),
        }
        for window, seen in windows.items():

            def packed(q, k, v, grad, starts, key_starts, window=window):
                q, k, v, grad = (x[0].transpose(0, 1) for x in (q, k, v, grad))
                shared = starts, key_starts, QUERIES, KEYS, False
                out, total, state = varlen._varlen_attn(q, k, v, *shared, None, [*window])
                grads = varlen._varlen_attn_backward(
                    grad, q, k, v, out, total, *shared, state, None, [*window]
                )
                return [x.transpose(0, 1)[None] for x in (out, *grads)]

            with self.subTest(window=window):
                inputs = operands(torch.float16)
                results = self.run_export(packed, *inputs, starts, key_starts)
                self.assert_near(results, by_autograd(*inputs, hidden_unless(seen)))

    def test_flex_attention_runs_its_functions(self):
        def flexible(query, key, value, slopes, document):
            def mask(batch, head, i, j):
                return (document[i] == document[j]) & (i >= j)

            def score(x, batch, head, i, j):
                return torch.tanh(x / 5) * 5 + slopes[head] * (j - i)

            blocks = create_block_mask(mask, None, None, QUERIES, KEYS, device=query.device)
            return flex_attention(query, key, value, score, blocks, enable_gqa=True)

        inputs = *operands(torch.float16, 1)[:3], torch.rand(2), torch.arange(KEYS) // 9
        expected = flexible(*(x.double() if x.is_floating_point() else x for x in inputs))
        self.assert_near([self.run_export(flexible, *inputs)], [expected])
