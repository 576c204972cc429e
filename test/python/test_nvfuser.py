"""fusec.nvfuser against eager PyTorch."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import fusec
import torch
import torch.nn.functional as F
from fusec.nvfuser import DataType, Fusion, FusionCache, FusionDefinition, compute_contiguity
from fusec.nvfuser.pointwise import BINARY, UNARY
from support import TestCase, assert_close


class NvfuserTest(TestCase):
    def check(self, inputs: list[Any], define: Callable[..., list[tuple[Any, Any]]]) -> None:
        """`define` pairs each output with its value. The definition must print faithfully."""
        with FusionDefinition() as fd:
            pairs = define(fd, fd.ops, *(fd.from_pytorch(x) for x in inputs if torch.is_tensor(x)))
            for output, _ in pairs:
                fd.add_output(output)
        for (output, expected), actual in zip(pairs, fd.execute(inputs), strict=True):
            line = next(line for line in fd.recording.lines if repr(output) in line)
            assert_close(actual, expected, equal_nan=True, msg=f"{line}: {actual}, not {expected}")
        scope = {"FusionDefinition": FusionDefinition, "DataType": DataType}
        exec(repr(fd), scope)
        with FusionDefinition() as again:
            scope[f"nvfuser_fusion_id{fd.id()}"](again)
        self.assertEqual(again.id(), fd.id())

    def test_elementwise_ops(self) -> None:
        x, y, z = torch.rand(5), torch.randn(5), torch.randn(5, dtype=torch.complex64)
        i, j = torch.tensor([-7, 7, 5, 0, 9]), torch.tensor([2, 2, 3, 1, 4])

        def define(fd: Any, ops: Any, *values: Any) -> list[tuple[Any, Any]]:
            pairs = []
            for arity, table in ((1, UNARY), (2, BINARY)):
                for name in " ".join(table.values()).split():
                    start = 3 if "bit" in name or name == "gcd" else 2 * (name in ("real", "imag"))
                    operands = slice(start, start + arity)
                    eager = getattr(torch, name, None) or getattr(F, name)
                    result = getattr(ops, name)(*values[operands])
                    pairs.append((result, eager(*[x, y, z, i, j][operands])))
            a, b, _, m, n = values
            half = fd.define_constant(0.5)
            return [
                *pairs,
                (ops.div(m, n), torch.tensor([-3, 3, 1, 0, 2])),
                (ops.mod(m, n), torch.tensor([-1, 1, 2, 0, 1])),
                (ops.truediv(m, n), i / j),
                (ops.div(a, half), x * 2),
                (ops.add_alpha(a, b, half), x + y / 2),
                (ops.sub_alpha(a, b, half), x - y / 2),
                (ops.lerp(a, b, half), x.lerp(y, 0.5)),
                (ops.addcmul(a, b, b, half), x + y * y / 2),
                (ops.clamp(b, None, half), y.clamp(max=0.5)),
                (
                    ops.threshold(b, half, fd.define_scalar(float("-inf"))),
                    F.threshold(y, 0.5, -torch.inf),
                ),
                (
                    ops.where(a > half, half, fd.define_constant(3)),
                    torch.where(x > 0.5, 0.5, 3).double(),
                ),
                (ops.cast(ops.set(1 - a.neg()), DataType.Half), (1 + x).half()),
            ]

        self.check([x, y, z, i, j], define)

    def test_reductions_and_shapes(self) -> None:
        x, index = torch.randn(4, 3, 2).permute(2, 0, 1), torch.tensor([2, 0])
        row, places = torch.randn(1, 3).expand(4, 3), torch.randint(3, (2, 4, 2))

        def define(fd: Any, ops: Any, t: Any, i: Any, r: Any, p: Any) -> list[tuple[Any, Any]]:
            length, shape = fd.define_scalar(dtype=DataType.Int), fd.define_vector(2)
            variance, mean = ops.var_mean(t, axes=[0, -1], correction=0, keepdim=True)
            sizes = fd.define_vector([t.size(0), 4, ops.shape(t)[2]])
            return [
                (ops.sum(t, [-1], False, DataType.Double), x.double().sum(-1)),
                (ops.max(t, axes=[1], keepdim=True), x.amax(1, True)),
                (ops.min(t), x.min()),
                (ops.var(t, dims=[1], correction=1), x.var(1)),
                (ops.squeeze(variance, [1, 4, 1], [0, -1]), x.var([0, 2], correction=0)),
                (ops.squeeze(mean, dims=[0]), x.mean([0, 2])[:, None]),
                (
                    ops.view(ops.permute(t, [1, 0, 2]), [4, 2, 3], [8, 3]),
                    x.transpose(0, 1).reshape(8, 3),
                ),
                (ops.reshape(t, new_shape=shape), x.reshape(6, 4)),
                (
                    ops.broadcast_in_dim(r, output_shape=sizes, broadcast_dims=[1, 2]),
                    row.expand(2, 4, 3),
                ),
                (ops.expand(ops.broadcast(i, [False, True]), [-1, 5]), index[:, None].expand(2, 5)),
                (ops.slice(t, [0, 1, 0], [1, 9, 3], [1, 1, 2]), x[:1, 1:, ::2]),
                (ops.cat([t, t], dim=1), torch.cat([x, x], 1)),
                (ops.pad(t, [1, -1], fd.define_scalar(2.0)), F.pad(x, [1, -1], value=2.0)),
                (ops.gather(t, p, 2), x.gather(2, places)),
                (ops.index_select(t, i, dim=2), x[..., index]),
                (ops.iota(length, 10, -2, DataType.Int32), torch.tensor([10, 8, 6]).int()),
                (
                    ops.full([length], fd.define_scalar(1.5), DataType.Half),
                    torch.full([3], 1.5).half(),
                ),
                (ops.mul(length, ops.size(t, -1)), torch.tensor(9)),
            ]

        self.check([x, index, row, places, 3, [6, 4]], define)

    def test_batch_norm_with_channels_last(self) -> None:
        x, weight, mean, variance = (
            torch.randn(4, 5, 3),
            torch.randn(3),
            torch.zeros(3),
            torch.ones(3),
        )
        running = [mean.clone(), variance.clone()]
        y, *saved = torch.native_batch_norm(x.mT, weight, None, *running, True, 0.1, 1e-5)

        def define(fd: Any, ops: Any, t: Any, w: Any, m: Any, v: Any) -> list[tuple[Any, Any]]:
            results = ops.batch_norm(t, w, None, m, v, fd.define_scalar(), 1e-5, True, True)
            return list(zip(results, [y.mT, *saved], strict=True))

        self.check([x, weight, mean, variance, 0.1], define)
        assert_close([mean, variance], running)

    def test_random_ops(self) -> None:
        with FusionDefinition() as fd:
            x = fd.define_tensor(1)
            fd.add_output(fd.ops.rand_like(x))
            fd.add_output(fd.ops.uniform(2.0, 4.0, x.shape()))
            fd.add_output(fd.ops.normal(5.0, 0.5, x.shape()))
        moments = [[y.mean().item(), y.std().item()] for y in fd.execute([torch.empty(4096)])]
        assert_close(moments, [[0.5, 12**-0.5], [3.0, 3**-0.5], [5.0, 0.5]], rtol=0.05, atol=0)

    def test_layouts(self) -> None:
        with FusionDefinition() as fd:
            a = fd.define_tensor([-1, -1, -1], [False, None, True], stride_order=[0, 2, 1])
            b = fd.define_tensor(symbolic_sizes=[-1, 1, -1], contiguous=[True, True])
            c = fd.define_tensor(sizes=[4], strides=[2], dtype=DataType.Int)
            d = fd.define_tensor(shape=[], dtype=DataType.Double, is_cpu=True)
            fd.add_output(a + b + c + d, stride_order=[0, 1, 2])
        x = torch.randn(3, 5).as_strided([2, 3, 4], [1, 5, 0])
        inputs = [x, torch.randn(2, 1, 4), torch.arange(12)[::3], torch.tensor(2.0).double()]
        (y,) = fd.execute(inputs)
        assert_close(y, sum(inputs))
        self.assertEqual(y.stride(), (1, 2, 6))
        self.assertEqual(fd.recording.graph["inputs"][0]["strides"], ["1", "input_0_stride_1", "0"])
        self.assertEqual(compute_contiguity([2, 1, 3, 4], [20, 7, 0, 1]), [False, None, None, True])

    def test_an_update_waits_for_all_readers(self) -> None:
        class Swap(FusionDefinition):
            def definition(self) -> None:
                a, b = self.define_tensor(ndims=1), self.define_tensor(1, DataType.Float)
                self.add_output(a, b)
                self.add_output(b, alias_input=a)
                self.add_output(a)

        a, b = torch.zeros(2), torch.ones(2)
        results = Swap().execute([a, b])
        self.assertEqual([x.tolist() for x in (a, b, *results)], [[1, 1], [0, 0], [0, 0]])

    def test_the_older_interface_and_the_cache(self) -> None:
        FusionCache.reset()
        fusions = [Fusion(), Fusion()]
        self.assertFalse(fusions[0].defined())
        for fusion in fusions:
            with FusionDefinition(fusion) as fd:
                fd.add_output(fd.ops.neg(fd.define_tensor(1)))
        self.assertEqual([fusion.id() for fusion in fusions], [0, 0])
        self.assertEqual(FusionCache.get().num_fusions(), 1)
        with contextlib.redirect_stdout(io.StringIO()) as text:
            fusion.print()
            FusionCache.get().print_stats()
        self.assertRegex(text.getvalue(), r"(?s)T1 = fd.ops.neg\(T0\).*0 -> 1 hits")
        fd.save(self.folder / "neg.json")
        x = torch.randn(3)
        assert_close(
            [*Fusion(0).execute([x]), fusec.compile(self.folder / "neg.json")(x)], [-x, -x]
        )

    def test_errors_name_the_definitions_line(self) -> None:
        with FusionDefinition() as fd:
            fd.add_output(fd.ops.add(fd.define_tensor([2]), fd.define_tensor([3])))
        with self.assertRaisesRegex(fusec.CompileError, r"in T2 = fd.ops.add\(T0, T1\)"):
            fd.execute([torch.ones(2), torch.ones(3)])
        with self.assertRaisesRegex(fusec.Error, "only within"):
            fd.define_scalar()
