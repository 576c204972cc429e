"""A write through an op's result reaches the operand exactly where it does in eager."""

import collections
import contextlib
import itertools
import warnings

import fusec
import torch
import torch.nn.functional as F
from fusec.aten import Ref, dtype_name, spell_call
from fusec.toolchain import find_program, run_tool
from fusec.translate import is_known
from support import DEVICE, TestCase, assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

# Of a 2 by 2 tensor: views, the tensor itself, and copies that could be mistaken for either.
MAY_ALIAS = {
    "alpha_dropout": lambda x: F.alpha_dropout(x, 0.5, False),
    "atleast_1d": torch.atleast_1d,
    "atleast_3d": lambda x: torch.atleast_3d(x, x)[1],
    "broadcast_tensors": lambda x: torch.broadcast_tensors(x, x[0])[0],
    "cartesian_prod": lambda x: torch.cartesian_prod(x[0]),
    "cat of one": lambda x: torch.cat([x]),
    "conj_physical": torch.conj_physical,
    "contiguous": lambda x: x.contiguous(),
    "contiguous copy": lambda x: x.t().contiguous(),
    "dropout in eval": lambda x: F.dropout(x, 0.5, training=False),
    "dropout without gradients": torch.no_grad()(lambda x: F.dropout(x, 0.5, training=False)),
    "dropout of none": lambda x: torch.dropout(x[:, 1], 0.0, True),
    "dropout of a cast": lambda x: F.dropout(x.float(), 0.0)[0],
    "dropout1d": lambda x: F.dropout1d(x, 0.0),
    "einsum diagonal": lambda x: torch.einsum("ii->i", x),
    "einsum sum of one": lambda x: torch.einsum("ij->j", x[:1]),
    "einsum transpose": lambda x: torch.einsum("ji", x)[0],
    "feature_alpha_dropout": lambda x: F.feature_alpha_dropout(x, 0.5, False),
    "flatten copy": lambda x: x.t().flatten(),
    "flip of none": lambda x: x.flip([]),
    "float": lambda x: x.float(),
    "interpolate by one": lambda x: F.interpolate(x[None], scale_factor=1.0),
    "meshgrid": lambda x: torch.meshgrid(x[0], indexing="ij")[0],
    "native_dropout in eval": lambda x: torch.native_dropout(x, 0.5, False)[0],
    "pad by nothing": lambda x: F.pad(x, (0, 0)),
    "pad by less": lambda x: F.pad(x, (0, -1)),
    "positive": torch.positive,
    "ravel": torch.ravel,
    "real": torch.real,
    "repeat once": lambda x: x.repeat(1, 1),
    "resolve_conj": torch.resolve_conj,
    "roll by nothing": lambda x: x.roll(0),
    "sum_to_size": lambda x: x.sum_to_size(2, 2),
    "to copy": lambda x: x.to(torch.float32, copy=True),
    "type_as": lambda x: x.type_as(x),
    "unsafe_chunk": lambda x: x.unsafe_chunk(2)[1],
    "unsafe_split": lambda x: torch.unsafe_split(x, 1)[1],
}


def write_through_each(x):
    results = {}
    for name, alias in MAY_ALIAS.items():
        results[name] = x * 1
        alias(results[name]).add_(1)
    return results


class Recorder(TorchDispatchMode):
    """Under inference mode this sees composite ops whole, and then their parts."""

    def __init__(self):
        super().__init__()
        self.calls = collections.defaultdict(list)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls[op].append((args, kwargs or {}))
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), composite):
            return op(*args, **(kwargs or {}))
        with self:
            return op._op_dk(composite, *args, **(kwargs or {}))


def sampled_calls():
    """Of the ops that fusec has and that write nothing, from PyTorch's OpInfo samples."""
    from torch.testing._internal.common_methods_invocations import op_db

    with torch.inference_mode(), Recorder() as recorder:
        write_through_each(torch.ones(2, 2))
    for info in op_db:
        is_complex = any(word in info.name for word in ("conj", "imag", "real"))
        dtypes = {torch.float32, torch.complex64} if is_complex else {torch.float32}
        if info.name.startswith(("fft", "jiterator", "masked", "sparse")):
            continue
        for dtype in dtypes & set(info.supported_dtypes("cpu")):
            for sample in list(itertools.islice(info.sample_inputs("cpu", dtype), 8)):
                # A few composite ops refuse to be opened in this way.
                with torch.inference_mode(), recorder, contextlib.suppress(RuntimeError):
                    info.op(sample.input, *sample.args, **sample.kwargs)
    return {
        op: calls[:3] + calls[3 :: len(calls) // 12 + 1]
        for op, calls in recorder.calls.items()
        if is_known(op) and not op._schema.is_mutable
    }


def idle_values(value, first):
    """Arguments with which an op may have nothing to do."""
    if isinstance(value, bool | int | float):
        return [type(value)(0), type(value)(1)]
    if isinstance(value, torch.dtype):
        return [first.dtype]
    if isinstance(value, list | tuple) and value and torch.is_tensor(value[0]):
        return [value[:1]]
    if isinstance(value, list | tuple):
        return [[], [0] * len(value), [1] * len(value), first.shape[:], first.shape[2:]]
    return []


def variants(op, args, kwargs):
    yield args, kwargs
    tensors = plain_tensors(args)
    # PyTorch's kernels for these trust their arguments, and crash on others.
    if not tensors or any(word in str(op) for word in ("backward", "batch_norm", "_fft_")):
        return
    for i, value in enumerate(args):
        yield from (
            ((*args[:i], v, *args[i + 1 :]), kwargs) for v in idle_values(value, tensors[0])
        )
    for key, value in kwargs.items():
        yield from ((args, kwargs | {key: v}) for v in idle_values(value, tensors[0]))
    yield tree_map_only(torch.Tensor, lambda x: x.transpose(0, -1), args), kwargs


def plain_tensors(values):
    return [x for x in tree_leaves(values) if torch.is_tensor(x) and x.layout == torch.strided]


def storages(values):
    return {x.untyped_storage().data_ptr() for x in plain_tensors(values) if x.numel()}


def write_first_element(op, args, kwargs, result):
    """A graph that makes the call, and writes into its first result."""
    inputs = []

    def declare(x):
        layout = {"shape": list(x.shape), "strides": list(x.stride())}
        inputs.append({"name": f"x{len(inputs)}", "dtype": dtype_name(x), **layout})
        return Ref(inputs[-1]["name"])

    names = [f"y{i}" for i in range(len(result))] if isinstance(result, list | tuple) else "y0"
    nodes = [spell_call(op, *tree_map_only(torch.Tensor, declare, (args, kwargs)), names)]
    for axis in range(rank := tree_leaves(result)[0].dim()):
        nodes.append(spell_call("select", [Ref("y0" + "_" * axis), 0, 0], {}, "y0_" + "_" * axis))
    nodes.append(spell_call("zero_", [Ref("y0" + "_" * rank)], {}))
    return {"inputs": inputs, "nodes": nodes, "outputs": []}


class AliasTest(TestCase):
    def test_exports(self) -> None:
        x = torch.randn(2, 2, device=DEVICE)
        expected = write_through_each(x)
        # Alone, an op that fusec has reaches it whole. Together, PyTorch functionalizes them all.
        for name, alias in MAY_ALIAS.items():
            with self.subTest(name):
                exported = fusec.export(lambda x, f=alias: f(x).add_(1).sum(), (x.clone(),))
                fusec.compile(exported)(y := x.clone())
                assert_close(y, expected[name])
        results = fusec.compile(fusec.export(write_through_each, (x,)))(x)
        assert_close(dict(zip(MAY_ALIAS, results, strict=True)), expected)

    def test_a_view_may_start_where_a_tensor_says(self) -> None:
        x = {"name": "x", "dtype": "f32", "shape": [4]}
        start = {"name": "start", "dtype": "i64", "shape": []}
        view = spell_call(aten.narrow.Tensor, [Ref("x"), 0, Ref("start"), 2], {}, "part")
        nodes = [view, spell_call("add_", [Ref("part"), 1], {}), spell_call("neg_", [Ref("x")], {})]
        kernel = fusec.compile({"inputs": [x, start], "nodes": nodes, "outputs": ["part"]})
        part = kernel(x := torch.arange(4.0, device=DEVICE), torch.tensor(-3))
        self.assertEqual((x.tolist(), part.tolist()), ([0, -2, -3, -3], [-2, -3]))

    def test_the_backend(self) -> None:
        x = torch.randn(2, 2, device=DEVICE)
        compiled = torch.compile(write_through_each, backend="fusec", fullgraph=True)
        assert_close(compiled(x), write_through_each(x))

    def test_every_op_aliases_where_eager_does(self) -> None:
        """Only an op whose signature has `(a)` can return a view, so the others need no graph."""
        listing = run_tool(find_program("fusec"), "--list-ops").splitlines()
        views = {line.split()[0] for line in listing if "(a)" in line}
        compared = set()
        self.enterContext(warnings.catch_warnings(action="ignore"))
        for op, calls in sampled_calls().items():
            budget = {True: 3, False: 3 * (op.overloadpacket.__name__ in views)}
            for args, kwargs in (v for call in calls for v in variants(op, *call)):
                try:
                    result = op(*args, **kwargs)
                except (RuntimeError, IndexError, ValueError):
                    continue
                first, operands = tree_leaves(result)[:1], plain_tensors((args, kwargs))
                aliases = bool(storages(first) & storages(operands))
                if storages(result) & storages(operands):
                    self.assertIn(op.overloadpacket.__name__, views)
                is_dense = all(x.untyped_storage().nbytes() == x.nbytes for x in operands)
                if not (budget[aliases] and storages(first) and is_dense):
                    continue
                budget[aliases] -= 1
                with self.subTest(op=op, args=tree_map_only(torch.Tensor, torch.Tensor.size, args)):
                    kernel = fusec.compile(write_first_element(op, args, kwargs, result))
                    writes = any(entry.get("updated") for entry in kernel.manifest["inputs"])
                    self.assertEqual(writes, aliases)
                    compared.add((op, aliases))
        for op in (aten.einsum.default, aten.dropout.default, aten.reshape.default):
            self.assertLessEqual({(op, True), (op, False)}, compared)
