"""Records the branches on sizes that an export takes, those on 0 and 1 included.

PyTorch traces as if no dynamic size were 0 or 1, and keeps no guard for a branch on that. Its
setting `backed_size_oblivious` is no cure: it still misses `if n == 0`, and the ops' own shape
rules then guard against 1, or fail to broadcast a size that is 1. So `Branches` makes the symbols
start at 0, and itself answers the questions that PyTorch's assumption would have settled. It keeps
the answers that the model acts on. Those of an op's shape rule need no guard, since fusec has its
own rule and checks it against the traced shape.
"""

import contextlib
import inspect
import itertools
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dynamo.source import TensorProperty
from torch._guards import detect_fake_mode
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.fx.traceback import get_current_meta
from torch.utils._sympy.symbol import make_symbol
from torch.utils._sympy.value_ranges import ValueRanges

from .sources import FUSEC, TORCH, is_users, line_of_frames, line_of_trace

TORCH_MODEL_CODE = (TORCH + "nn/", TORCH + "functional.py", TORCH + "_tensor.py")
OP_FRAMES = (
    "__torch_dispatch__",
    "run_node",
    "meta_tensor",
    "cond_fake_tensor_mode",
    "_engine_run_backward",
)
"""The functions through which PyTorch's tracers call an op, make a tensor or run autograd."""

create_symbol = ShapeEnv.create_symbol
evaluate_expr = ShapeEnv.evaluate_expr
sym_max = SymNode.sym_max


def create_symbol_from_zero(*args: Any, **kwargs: Any) -> Any:
    """Makes a symbol start at 0. A 0 or 1 stays fixed unless it was declared dynamic.

    A slice's stride becomes a symbol if any of its extents is one, or the rows could not grow.
    """
    call = inspect.signature(create_symbol).bind(*args, **kwargs)
    given = call.arguments
    kind = getattr(given["source"], "prop", TensorProperty.SIZE)
    is_declared = given.get("dynamic_dim") is DimDynamic.DYNAMIC or given.get("constraint_dim")
    if given["val"] not in (0, 1) or (kind is TensorProperty.SIZE and is_declared):
        given["do_not_specialize_zero_one"] = True
    has_named_dims = any(getattr(given.get("symbolic_context"), "constraint_sizes", ()))
    if kind is TensorProperty.STRIDE and (
        has_named_dims or given["dynamic_dim"] is DimDynamic.DUCK
    ):
        given["dynamic_dim"] = DimDynamic.DYNAMIC
    return create_symbol(*call.args, **call.kwargs)


def make_symbol_from_zero(*args: Any, positive: bool | None = None, **kwargs: Any) -> Any:
    return make_symbol(*args, **kwargs | ({"nonnegative": True} if positive else {}))


def decompose(rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Marks the stack: a decomposition's branches shape the graph, as the model's do."""
    return rule(*args, **kwargs)


def asking_line() -> str | None:
    """The model's line that asks about a size now, or None if an op or the tracer asks."""
    stack = itertools.dropwhile(
        lambda entry: entry[0].f_code.co_filename == __file__,
        traceback.walk_stack(inspect.currentframe()),
    )
    model: list[tuple[FrameType, int]] = []
    for frame, number in stack:
        code = frame.f_code
        if code is decompose.__code__:
            return line_of_trace(get_current_meta().get("stack_trace"))
        if code.co_filename.startswith(FUSEC) and code.co_name != "__torch_function__":
            model = model if code.co_name == "export_program" else []
            break
        if code.co_name in OP_FRAMES:
            return None
        if code.co_name == "__torch_function__":  # The functions of torch.nn pass through it too.
            if not model and frame.f_locals.get("func") is not torch.Tensor.is_contiguous:
                return None
        elif is_users(code.co_filename) or code.co_filename.startswith(TORCH_MODEL_CODE):
            model.append((frame, number))
            if is_users(code.co_filename) and not code.co_filename.startswith("<"):
                break
    return line_of_frames(reversed(model)) if model else None


def usual_answer(shapes: Any, condition: sympy.Expr) -> sympy.Expr | None:
    """The answer at all sizes from 2 up, if they agree and 0 or 1 might not."""
    ranges = {symbol: shapes.var_to_range[symbol] for symbol in condition.free_symbols}
    usual = {
        symbol: ValueRanges(2, limits.upper)
        for symbol, limits in ranges.items()
        if limits.is_int and 0 <= limits.lower < 2 <= limits.upper
    }
    if not usual or shapes._maybe_evaluate_static(condition) is not None:
        return None
    return shapes._maybe_evaluate_static(condition, var_to_range=tuple((ranges | usual).items()))


def usual_max(a: Any, b: Any) -> Any:
    """Drops the `max(1, n)` that ops put in strides, which `torch.cond` cannot read."""
    one, size = (a, b) if a.expr == 1 else (b, a)
    is_plain = one.expr == 1 and size.pytype is one.pytype is int and size.hint is not None
    if is_plain and asking_line() is None and usual_answer(size.shape_env, size.expr >= 1):
        return size
    return sym_max(a, b)


def informs_pytorch(fact: sympy.Expr) -> bool:
    """Whether it equates sizes, which simplifies shapes, or bounds a symbol, which helps fusec."""
    if isinstance(fact, sympy.And | sympy.Or):
        return (any if isinstance(fact, sympy.And) else all)(map(informs_pytorch, fact.args))
    if isinstance(fact, sympy.Lt | sympy.Le | sympy.Gt | sympy.Ge):
        return bool(fact.lts.is_Symbol and fact.gts.is_Integer)
    return not isinstance(fact, sympy.Ne)


class Branches:
    def __init__(self, generalizes: bool) -> None:
        self.generalizes = generalizes
        """Whether ops see an example's 0 or 1 as a larger size, which keeps that size dynamic."""
        self.restart()

    def restart(self) -> None:
        """Forgets any trace so far."""
        self.has_generalized = False
        self.taken: dict[sympy.Expr, str] = {}
        """The conditions under which the model branches as it did, each with its line."""
        self.op_lines: dict[sympy.Expr, str] = {}
        """The line behind each guard that an op added."""
        self.line: str | None = None
        """While it is set, every question is a branch at that line."""
        self.shapes: Any = None
        """The export's ShapeEnv. The functions of a `torch.cond` are first traced in another."""

    @contextlib.contextmanager
    def watching(self, module: torch.nn.Module) -> Iterator[None]:
        """For one call of torch.export, and the decompositions of its result."""

        def start(_module: torch.nn.Module, _inputs: Any) -> None:
            self.shapes = self.shapes or getattr(detect_fake_mode(), "shape_env", None)

        with (
            mock.patch.object(ShapeEnv, "create_symbol", create_symbol_from_zero),
            mock.patch.object(symbolic_shapes, "make_symbol", make_symbol_from_zero),
            mock.patch.object(ShapeEnv, "evaluate_expr", lambda *a, **k: self.answer(*a, **k)),
            mock.patch.object(SymNode, "sym_max", usual_max),
            module.register_forward_pre_hook(start, prepend=True),
        ):
            yield

    def answer(self, shapes: Any, question: sympy.Expr, *args: Any, **kwargs: Any) -> Any:
        """Stands in for `ShapeEnv.evaluate_expr`."""
        symbols, examples = getattr(question, "free_symbols", None), shapes.backed_var_to_val
        if not symbols or not symbols <= examples.keys():
            return evaluate_expr(shapes, question, *args, **kwargs)
        line = self.line or asking_line()
        is_branch = line is not None and shapes is self.shapes
        if (example := question.xreplace(examples)) in (sympy.true, sympy.false):
            usual = usual_answer(shapes, question)
            fact = sympy.to_nnf(question if example else sympy.Not(question), simplify=False)
            if line is None and usual is not None and (usual == example or self.generalizes):
                self.has_generalized |= usual != example
                return usual
            if line is None and not informs_pytorch(fact):
                return example
            if is_branch and (usual is not None or not informs_pytorch(fact)):
                self.taken.setdefault(fact, line or "")
                return example
        count = len(shapes.guards)
        answer = evaluate_expr(shapes, question, *args, **kwargs)
        for guard in shapes.guards[count:] if shapes is self.shapes else []:
            if line is None:
                self.op_lines[guard.expr] = line_of_frames(reversed([*traceback.walk_stack(None)]))
            else:
                self.taken.setdefault(guard.expr, line)
        return answer

    def depend_on(self, symbol: sympy.Symbol) -> bool:
        return any(symbol in self.shapes.replace(fact).free_symbols for fact in self.taken)

    def assumptions(self) -> dict[sympy.Expr, str]:
        """All that tracing took for granted, each with its line if that is known."""
        facts = [guard.expr for guard in self.shapes.guards] if self.shapes else []
        guards = [(fact, self.op_lines.get(fact, "")) for fact in facts]
        assumed: dict[sympy.Expr, str] = {}
        for condition, line in [*self.taken.items(), *guards]:
            assumed.setdefault(self.shapes.replace(condition), line)
        return assumed
