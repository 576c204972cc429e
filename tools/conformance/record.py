"""Turns OpInfo samples into cases, with eager as their oracle."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np
import torch
from torch._prims.context import TorchRefsMode
from torch.testing._internal import common_methods_invocations as database
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tools.bench.attention import ATTENTION_GRADIENTS, named_arguments
from tools.python.fusec.aten import DTYPE_NAMES, TORCH_DTYPES, to_raw
from tools.python.fusec.errors import UnsupportedError

from .cases import Case, Expected, Json, Recording, Suite
from .judge import moments
from .tensors import Tensor
from .trace import (
    Call,
    Trace,
    duplicate,
    to_node,
    whole_storage,
    with_precision,
)

Invocation = tuple[Callable[..., Any], Any, dict[str, Any]]

DRAWS = 200
MAX_EXTREMAL_ELEMENTS = 4096
# OpInfos that share a name with an op but test something else.
FOREIGN_PREFIXES = ("nn.functional.unfold", "masked.", "sparse.", "signal.")
CASTS = {"to", "_to_copy", "convert_element_type"}
DIVISIONS = {"remainder", "fmod", "floor_divide", "div"}
ORDERING_OPS = {"sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode"}


def full_name(opinfo: Any) -> str:
    return ".".join(filter(None, [opinfo.name, opinfo.variant_test_name]))


@functools.cache
def opinfos() -> dict[str, Any]:
    return {full_name(opinfo): opinfo for opinfo in database.op_db}


def names_by_opinfo() -> dict[str, list[str]]:
    """The ATen names that each OpInfo may stand for."""

    def names(opinfo: Any) -> list[str]:
        plain = opinfo.name.removeprefix("nn.functional.").removeprefix("torch.")
        return [plain.replace(".", "_"), opinfo.aten_name]

    return {
        name: names(opinfo)
        for name, opinfo in opinfos().items()
        if not name.startswith(FOREIGN_PREFIXES)
    }


def freeze(tensor: torch.Tensor) -> Tensor:
    return Tensor.of(to_raw(tensor))


def to_case(name: str, trace: Trace, outputs: list[str]) -> Case:
    graph: Json = {
        "inputs": [],
        "nodes": [],
        "outputs": [{"value": value, "name": f"out{i}"} for i, value in enumerate(outputs)],
    }
    case = Case(name, graph, {})
    reads_storage = any(call.name.startswith("as_strided") for call in trace.calls)
    for value, tensor in trace.inputs.items():
        if reads_storage and whole_storage(tensor).numel() != tensor.numel():
            layout = [list(tensor.shape), list(tensor.stride()), tensor.storage_offset()]
            node = {"out": value, "op": "as_strided", "args": [f"{value}_storage", *layout]}
            graph["nodes"].append(node)
            value, tensor = f"{value}_storage", whole_storage(tensor)
        entry = {"name": value, "dtype": DTYPE_NAMES[tensor.dtype], "shape": list(tensor.shape)}
        if not tensor.is_contiguous():
            entry["strides"] = list(tensor.stride())
        graph["inputs"].append(entry)
        case.inputs[value] = freeze(tensor)
    graph["nodes"] += map(to_node, trace.calls)
    return case


def is_random(call: Call) -> bool:
    return torch.Tag.nondeterministic_seeded in call.op.tags or call.name in ("normal", "uniform")


def allow_ties(expected: Expected, call: Call, trace: Trace) -> None:
    axis = call.argument("dim")
    if call.name not in ORDERING_OPS or axis is None:
        return
    source = (freeze(trace.values[call.args[0].name]).values(), axis)
    if call.name == "argsort" or expected.origin[1] == 1:
        expected.selects = source
    if call.name == "mode":
        expected.counted_in = source
    if call.argument("sorted") is False:
        expected.unordered_axis = axis


def is_uninitialized(call: Call, trace: Trace) -> bool:
    if call.name == "detach":  # A factory's integer result passes through one.
        makers = [maker for maker in trace.calls if call.args[0].name in maker.results]
        return any(is_uninitialized(maker, trace) for maker in makers[:1])
    return "empty" in call.name or "resize" in call.name


def allow_overflow(expected: Expected, call: Call, trace: Trace) -> None:
    """A cast to an integer is undefined out of range. Up to 32 bits, all builds wrap alike."""
    if call.name not in CASTS or expected.eager.dtype[0] not in "iu":
        return
    source = trace.values[call.args[0].name]
    if source.is_floating_point() or source.is_complex():
        limit = 2.0**63 if expected.eager.dtype == "i64" else 2.0**31
        expected.is_undefined = ~(np.abs(freeze(source.real).values()) < limit)


def allow_division_by_zero(expected: Expected, call: Call, trace: Trace) -> None:
    """For integers it is undefined: the CPU build raises, and CUDA gives some value."""
    if call.name in DIVISIONS and expected.eager.dtype[0] in "iu":
        divisor = trace.values.get(getattr(call.args[1], "name", ""))
        if divisor is not None:
            expected.is_undefined = freeze(divisor).values() == 0


def hidden_errors(trace: Trace, values: list[str]) -> dict[str, float]:
    """Estimates eager's errors in f64: its errors in f32, times the ratio of the epsilons."""
    doubles = [v for v in values if trace.values[v].dtype in (torch.float64, torch.complex128)]
    if not doubles:
        return {}
    inputs = {
        name: duplicate(tensor, with_precision(tensor.dtype, torch.float32))
        for name, tensor in trace.inputs.items()
    }
    single, double = (trace.replay(dtype, inputs) for dtype in (torch.float32, torch.float64))
    ratio = torch.finfo(torch.float64).eps / torch.finfo(torch.float32).eps
    errors = {v: np.abs(freeze(single[v] - double[v]).values()) for v in doubles}
    return {v: ratio * error[np.isfinite(error)].max(initial=0) for v, error in errors.items()}


def expectations(trace: Trace, values: dict[str, str]) -> dict[str, Expected]:
    """`values` maps each tensor that fusec-run should write to its name in the trace."""
    exact, hidden = {}, {}
    # Some calls have no f64 form, such as `_scaled_mm`. They must match eager to its last place.
    with contextlib.suppress(RuntimeError, ValueError):
        exact = trace.replay(torch.float64)
        hidden = hidden_errors(trace, list(values.values()))
    draws = [trace.replay() for _ in range(DRAWS * any(map(is_random, trace.calls)))]
    result = {}
    for name, value in values.items():
        expected = result[name] = Expected(freeze(trace.values[value]))
        expected.hidden_error = hidden.get(value, 0)
        if value in exact and exact[value].shape == expected.eager.shape:
            expected.exact = freeze(exact[value]).values()
        drawn = [freeze(draw[value]) for draw in draws]
        if any(draw != expected.eager for draw in drawn):
            expected.draws = np.array([moments(draw.values()) for draw in drawn])
        for call in reversed(trace.calls):
            if value in call.results and call.name == "detach":  # Factories end with one.
                value = call.args[0].name
            elif value in call.results:
                expected.origin = (call.name, call.results.index(value))
                expected.is_uninitialized = is_uninitialized(call, trace)
                allow_ties(expected, call, trace)
                allow_overflow(expected, call, trace)
                allow_division_by_zero(expected, call, trace)
    return result


def record_sample(name: str, invocation: Invocation, trace: Trace) -> Case:
    """Raises if eager does, unless one of the recorded calls is to blame."""
    # Samples share tensors, and some ops write theirs.
    function, args, kwargs = tree_map_only(torch.Tensor, duplicate, invocation)
    try:
        with trace:
            result = function(*args, **kwargs)
    except Exception:
        if trace.failure is None:
            raise
        case = to_case(name, trace, [])
        case.error = trace.failure
        return case
    outputs = [trace.refer(x).name for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
    case = to_case(name, trace, outputs)
    values = {f"out{i}": value for i, value in enumerate(outputs)}
    for value, before in trace.inputs.items():
        # An op such as `t_` changes how a tensor is seen, and writes nothing.
        old, new = (freeze(whole_storage(tensor)).data for tensor in (before, trace.values[value]))
        if value in case.inputs and not new.startswith(old):
            values[value] = value
    case.expected = expectations(trace, values)
    return case


def through_prims(opinfo: Any) -> Callable[..., Any] | None:
    for reference in database.python_ref_db:
        if reference.torch_opinfo is opinfo:
            return functools.partial(call_with_refs, reference.op)
    return None


def call_with_refs(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with TorchRefsMode():
        return function(*args, **kwargs)


def is_small(sample: Any) -> bool:
    leaves = tree_leaves((sample.input, sample.args))
    return all(x.numel() <= MAX_EXTREMAL_ELEMENTS for x in leaves if isinstance(x, torch.Tensor))


def refused_samples(opinfo: Any, dtype: torch.dtype, device: str) -> Iterator[Any]:
    if dtype == torch.float32 and opinfo.error_inputs_func:
        yield from (error.sample_input for error in opinfo.error_inputs(device))
    if dtype not in opinfo.supported_dtypes("cuda"):
        # A generator of samples need not cope with a dtype that its op lacks.
        with contextlib.suppress(Exception):
            yield from itertools.islice(opinfo.sample_inputs(device, dtype), 3)


def samples(opinfo: Any, suite: Suite, device: str) -> Iterator[Any]:
    dtype = TORCH_DTYPES[suite.dtype]
    if suite.form == "errors":
        yield from refused_samples(opinfo, dtype, device)
    elif dtype not in opinfo.supported_dtypes(device):
        return
    elif suite.form == "backward":
        if opinfo.supports_autograd and dtype in opinfo.supported_backward_dtypes(device):
            yield from opinfo.sample_inputs(device, dtype, requires_grad=True)
    elif suite.form == "extremal":
        if opinfo.reference_inputs_func:
            yield from filter(is_small, opinfo.reference_inputs(device, dtype))
    else:
        for sample in opinfo.sample_inputs(device, dtype):
            yield sample.noncontiguous() if suite.form == "strided" else sample


class BackwardCalls(TorchDispatchMode):
    def __init__(self, known: Container[str]) -> None:
        super().__init__()
        self.known = known
        self.calls: list[Invocation] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = func.overloadpacket.__name__
        # From the same seed, fusec's attention dropout draws a different mask than PyTorch's.
        drops = name in ATTENTION_GRADIENTS and named_arguments(name, *args)["dropout_p"]
        if "backward" in name and name in self.known and not drops:
            self.calls.append((func, args, kwargs or {}))
        return func(*args, **(kwargs or {}))


def backward_calls(forward: Invocation, known: Container[str]) -> list[Invocation]:
    """Few backward ops have an OpInfo, so their samples come from differentiating the others."""
    function, args, kwargs = forward
    leaves = [x for x in tree_leaves((args, kwargs)) if getattr(x, "requires_grad", False)]
    try:
        values = function(*args, **kwargs)
    except RuntimeError:  # The plain form checks that fusec refuses the sample too.
        return []
    results = [x for x in tree_leaves(values) if getattr(x, "grad_fn", None)]
    with BackwardCalls(known) as mode:
        for result in results[:1]:
            torch.autograd.grad(result, leaves, torch.randn_like(result), allow_unused=True)
    return mode.calls


def invocations(suite: Suite, known: Container[str], device: str) -> Iterator[Invocation]:
    opinfo = opinfos()[suite.opinfo]
    variants = {"inplace": opinfo.inplace_variant, "prims": through_prims(opinfo)}
    function = variants.get(suite.form, opinfo.op)
    for sample in list(samples(opinfo, suite, device)) if function else []:
        invocation = (function, (sample.input, *sample.args), sample.kwargs)
        yield from backward_calls(invocation, known) if suite.form == "backward" else [invocation]


@torch.backends.cudnn.flags(enabled=False)  # It would bring TF32, and backward ops of its own.
def record(suite: Suite, known: Container[str], device: str) -> Recording:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    recording = Recording()
    for number, invocation in enumerate(invocations(suite, known, device)):
        trace = Trace(known)
        try:
            with torch.inference_mode():
                case = record_sample(f"{suite}-{number}", invocation, trace)
        except UnsupportedError:
            recording.left_out.append(f"{suite}-{number}: no graph can say it")
        except Exception as error:
            if suite.form != "errors":
                recording.left_out.append(f"{suite}-{number}: PyTorch raises {error!r:.200}")
        else:
            recording.decomposed |= trace.decomposed
            if case.error or (case.expected and suite.form != "errors"):
                recording.cases.append(case)
    return recording
