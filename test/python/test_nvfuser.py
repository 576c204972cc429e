"""fusec.nvfuser against eager PyTorch."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import fusec
import torch
import torch.nn.functional as F
from fusec.nvfuser import (
    DataType,
    Fusion,
    FusionCache,
    FusionDefinition,
    compute_contiguity,
    compute_tensor_descriptor,
)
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

    def test_products_scans_and_indexing(self) -> None:
        x, w, b = torch.randn(2, 3, 4), torch.randn(5, 4), torch.randn(5)
        places, words = torch.rand(2, 3, 4).argsort(-1)[..., :2], torch.tensor([-8, 9]).int()
        row = torch.randn(1, 4).expand(3, 4)

        def define(fd: Any, ops: Any, *values: Any) -> list[tuple[Any, Any]]:
            t, weight, bias, p, i, r = values
            index, limit = fd.define_scalar(dtype=DataType.Int), fd.define_scalar()
            moments = x.mean([0, 2]), x.var([0, 2]) * 7, torch.full([3], 8)
            one, infinity = fd.define_scalar(1.0), fd.define_scalar(torch.inf)
            return [
                (ops.linear(t, weight, bias), F.linear(x, w, b)),
                (ops.sum(ops.matmul(t, ops.permute(weight, [1, 0])), -1), (x @ w.T).sum(-1)),
                (ops.sum(ops.matmul(bias, weight), -1), (b @ w).sum()),
                (ops.prod(t, [0, -1]), x.prod(2).prod(0)),
                *zip(ops.welford(t, [0, -1]), moments, strict=True),
                (ops.cumsum(t, 1), x.cumsum(1)),
                (ops.cumprod(t, -1), x.cumprod(-1)),
                (ops.cummax(t, 0), x.cummax(0).values),
                (ops.cummin(t, dim=2), x.cummin(2).values),
                *zip(ops.topk(t, index, -1, True, True), x.topk(2), strict=True),
                (ops.argsort(t, 1, descending=True), x.argsort(1, True)),
                (ops.triu(t, -1), x.triu(-1)),
                (ops.select(t, index, 1), x[:, 2]),
                (ops.take_along_axis(t, p, 2), x.gather(2, places)),
                (ops.scatter(t, p, ops.neg(t), 2), x.scatter(2, places, -x)),
                (ops.scatter(t, p, one, 2), x.scatter(2, places, 1.0)),
                (ops.embedding_fwd(p, weight, index), w[places]),
                (
                    ops.embedding_fwd(p, weight, None, limit, one),
                    F.embedding(places, w.clone(), None, 1.5, 1.0),
                ),
                (
                    ops.embedding_fwd(p, weight, max_norm=one, norm_type=infinity),
                    F.embedding(places, w.clone(), None, 1.0, torch.inf),
                ),
                (ops.logical_right_shift(i, index), torch.tensor([2**30 - 2, 2]).int()),
                (ops.squeeze(ops.segment_set(r), [0], True), row[0]),
                (ops.squeeze(r, dims=[0], squeeze_expanded=True), row[0]),
            ]

        self.check([x, w, b, places, words, row, 2, 1.5], define)

    def test_sizes_computed_through_floats(self) -> None:
        sizes = [
            lambda ops, n: ops.mul(n, 2.5),
            lambda ops, n: ops.ceil(ops.truediv(n, 3)),
            lambda ops, n: ops.mul(ops.cast(ops.add(n, 1), DataType.Double), 0.1),
            lambda ops, n: ops.add(ops.floor(ops.mul(0.5, ops.div(n, 2))), 1.0),
            lambda ops, _: ops.mul(ops.cast(ops.add(2, 0.5), DataType.Float), 7),
        ]
        with FusionDefinition() as fd:
            x = fd.define_tensor(1)
            for size in sizes:
                fd.add_output(fd.ops.iota(fd.ops.cast(size(fd.ops, x.size(0)), DataType.Int)))
        for n in 0, 7, 29:
            expected = [int(n * 2.5), -(-n // 3), int((n + 1) * 0.1), n // 4 + 1, 17]
            self.assertEqual([len(y) for y in fd.execute([torch.empty(n)])], expected)

        with FusionDefinition() as fd:
            root = fd.ops.cast(fd.ops.sqrt(fd.define_tensor(1).size(0)), DataType.Int)
            fd.add_output(fd.ops.iota(root))
        with self.assertRaisesRegex(fusec.CompileError, "in T.* = fd.ops.iota"):
            fd.execute([torch.empty(9)])

    def test_validate_and_options(self) -> None:
        with FusionDefinition() as fd:
            t = fd.define_tensor(2)
            fd.add_output(fd.ops.sum(t, [1]))
            fd.add_output(fd.ops.neg(t), t)
        x = torch.randn(3, 50)
        fd.validate([x])
        fd.validate([x], [x.sum(1)], _enable_options=["id_model"], _disable_options=[])
        for wrong in [x.sum(1) * 1.001], [x.sum(1).double()], []:
            with self.assertRaises(AssertionError):
                fd.validate([x.clone()], wrong)
        with self.assertRaisesRegex(TypeError, "devise"):
            fd.execute([x], devise=0)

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
            fd.add_output(fd.ops.stride_order(a, [1, 0, 2]))
        x = torch.randn(3, 5).as_strided([2, 3, 4], [1, 5, 0])
        inputs = [x, torch.randn(2, 1, 4), torch.arange(12)[::3], torch.tensor(2.0).double()]
        y, z = fd.execute(inputs)
        assert_close(z, x)
        self.assertEqual(z.stride(), (3, 1, 6))
        self.assertEqual(compute_tensor_descriptor([3, 1], [1, 7]), ([None, True], [0, 1]))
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
