"""FusionDefinition, and the cache through which equal definitions share their kernels."""

import functools
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..aten import DTYPE_NAMES, Ref
from ..errors import CompileError, Error
from ..kernel import Kernel
from ..program import Program, find_culprit, to_text
from .formulas import formula_of
from .layouts import Contiguity, compute_tensor_descriptor, to_strides
from .ops import Operators
from .recording import Recording, recorded
from .validation import check_output, interpret
from .values import NUMBER_DTYPES, DataType, Scalar, Tensor, Vector, number_type

IGNORED_OPTIONS = {
    "_disable_options",
    "_enable_options",
    "capture_debug_output",
    "override_user_schedule",
    "print_repro",
    "profile",
    "save_repro_inputs",
}
"""Those of `execute` that steer or show nvFuser's own compiler."""


def flattened(inputs: Sequence[Any]) -> list[Any]:
    """A vector's sizes are an input each."""
    return [x for item in inputs for x in (item if isinstance(item, tuple | list) else [item])]


class Fusion:
    """A finished definition. In the older interface, the user makes it before it is defined."""

    def __init__(self, fusion_id: int | None = None) -> None:
        self._entry = None if fusion_id is None else FusionCache.get().at(fusion_id)

    def defined(self) -> bool:
        return self._entry is not None

    def _defined_entry(self) -> "Entry":
        if self._entry is None:
            raise Error("the fusion has no definition")
        return self._entry

    def id(self) -> int:
        return self._defined_entry().id

    def __repr__(self) -> str:
        if self._entry is None:
            return "<an undefined fusion>"
        body = "".join(f"    {line}\n" for line in self._entry.recording.lines or ["pass"])
        return f"\ndef nvfuser_fusion_id{self.id()}(fd : FusionDefinition) -> None :\n{body}"

    def print(self) -> None:
        print(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph as JSON, for the fusec command."""
        Path(path).write_text(to_text(self._defined_entry().recording.graph))

    def execute(
        self,
        inputs: Sequence[Any],
        *,
        device: torch.device | str | int | None = None,
        **options: Any,
    ) -> list[torch.Tensor]:
        """`device` matters only where no input is on one."""
        if unknown := sorted(options.keys() - IGNORED_OPTIONS):
            raise TypeError(f"execute has no options {unknown}")
        return self._defined_entry().kernel(device).run(flattened(inputs), {})

    def validate(
        self,
        inputs: Sequence[Any],
        reference_outputs: Sequence[torch.Tensor] | None = None,
        **options: Any,
    ) -> None:
        """Raises AssertionError unless the outputs are those given, or else the interpreter's."""
        if reference_outputs is None:
            reference_outputs = interpret(self._defined_entry().program, flattened(inputs))
        outputs = self.execute(inputs, **options)
        if len(outputs) != len(reference_outputs):
            raise AssertionError(f"there are {len(outputs)} outputs, not {len(reference_outputs)}")
        for number, pair in enumerate(zip(outputs, reference_outputs, strict=True)):
            check_output(number, *pair)


class Entry:
    def __init__(self, fusion_id: int, recording: Recording) -> None:
        self.id, self.recording, self.hits = fusion_id, recording, 0
        self.kernels: dict[Any, Kernel] = {}

    @functools.cached_property
    def program(self) -> Program:
        try:
            return Program(self.recording.graph)
        except CompileError as error:
            culprit = find_culprit(self.recording.graph, error)
            if not culprit or "meta" not in culprit[0]:
                raise
            line = self.recording.lines[culprit[0]["meta"]["line"]]
            raise CompileError(f"{culprit[1]}\n    in {line}") from None

    def kernel(self, device: Any) -> Kernel:
        if device not in self.kernels:
            self.kernels[device] = Kernel(self.program, device=device)
        return self.kernels[device]


class FusionCache:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, ...], Entry] = {}
        self._lock = threading.Lock()

    @staticmethod
    def get(max_fusions: int | None = None) -> "FusionCache":
        """The process's one cache. It has no limit, whatever `max_fusions` says."""
        return CACHE

    @staticmethod
    def reset() -> None:
        CACHE._entries = {}

    def num_fusions(self) -> int:
        return len(self._entries)

    def at(self, fusion_id: int) -> Entry:
        if not 0 <= fusion_id < self.num_fusions():
            raise ValueError(f"there is no fusion {fusion_id}")
        return list(self._entries.values())[fusion_id]

    def intern(self, recording: Recording) -> Entry:
        with self._lock:
            new = Entry(self.num_fusions(), recording)
            entry = self._entries.setdefault(tuple(recording.lines), new)
            entry.hits += entry is not new
        return entry

    def stats(self) -> str:
        hits = sum(entry.hits for entry in self._entries.values())
        lines = [f"Total Fusions: {self.num_fusions()}", "Cache Hits by Fusion Id:"]
        lines += [f"\t{entry.id} -> {entry.hits} hits" for entry in self._entries.values()]
        return "\n".join([*lines, f"Cache Lookups: {hits + self.num_fusions()} Cache Hits: {hits}"])

    def print_stats(self) -> None:
        print(self.stats())


CACHE = FusionCache()


class FusionDefinition(Fusion):
    """Defined in a `with` block, or by a subclass's `definition`."""

    def __init__(self, id: Fusion | int | None = None, max_length: int | None = None) -> None:
        """`id` is a Fusion to define, or the id of a defined one. The length has no limit."""
        super().__init__(None if isinstance(id, Fusion) else id)
        self._fusion = id if isinstance(id, Fusion) else Fusion()
        self.recording = Recording()
        self.ops = Operators(self.recording)
        self._inputs: set[Ref] = set()

    def __enter__(self) -> "FusionDefinition":
        if self.defined() or self._fusion.defined() or self.recording.lines:
            raise Error("the fusion is already defined")
        self.recording.is_open = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.recording.is_open = False
        if kind is None:
            for target, value in self.recording.updates:
                self.recording.emit("copy_", target, value)
                self.recording.graph["nodes"][-1].pop("meta")
            self._entry = self._fusion._entry = FusionCache.get().intern(self.recording)

    def definition(self) -> None:
        raise NotImplementedError("define the fusion in a `with` block, or override `definition`")

    def _defined_entry(self) -> Entry:
        if not self.defined() and not self.recording.is_open:
            with self:
                self.definition()
        return super()._defined_entry()

    def _add_input(self, **entry: Any) -> Ref:
        self.recording.graph["inputs"].append({"name": self._next_input()} | entry)
        self._inputs.add(ref := Ref(self._next_input()))
        return ref

    def _next_input(self) -> str:
        return f"input_{len(self._inputs)}"

    def define_tensor(self, *args: Any, **kwargs: Any) -> Tensor:
        """By `ndims`, by `sizes` and `strides`, or by `shape` and `contiguity`."""
        second = args[1] if len(args) > 1 and isinstance(args[1], tuple | list) else ()
        if "strides" in kwargs or any(type(item) is int for item in second):
            return self._define_by_strides(*args, **kwargs)
        if "ndims" in kwargs or (args and isinstance(args[0], int)):
            return self._define_by_rank(*args, **kwargs)
        return self._define_by_shape(*args, **kwargs)

    def _define_by_rank(self, ndims: int, *args: Any, **kwargs: Any) -> Tensor:
        if args and isinstance(args[0], DataType):
            args = (None, *args)
        return self._define_by_shape([-1] * ndims, *args, **kwargs)

    def _define_by_strides(
        self,
        sizes: Sequence[int],
        strides: Sequence[int],
        dtype: DataType = DataType.Float,
        static_sizes: bool = False,
        is_cpu: bool = False,
    ) -> Tensor:
        shape = [size if static_sizes or size == 1 else -1 for size in sizes]
        contiguity, order = compute_tensor_descriptor(sizes, strides)
        return self._define_by_shape(shape, contiguity, dtype, is_cpu, order)

    @recorded("fd.define_tensor", symbolic_sizes="shape", contiguous="contiguity")
    def _define_by_shape(
        self,
        shape: Sequence[int],
        contiguity: Contiguity | bool | None = None,
        dtype: DataType = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] | None = None,
    ) -> Tensor:
        if min(shape, default=0) < -1 or (is_cpu and shape):
            raise ValueError("extents are -1 or more, and only a 0-d tensor can be is_cpu")
        name = self._next_input()
        extents = [f"{name}_{axis}" if size == -1 else size for axis, size in enumerate(shape)]
        if isinstance(contiguity, bool) or not contiguity:
            contiguity = [contiguity is not False] * len(shape)
        strides = to_strides(name, extents, contiguity, stride_order or range(len(shape))[::-1])
        ref = self._add_input(dtype=DTYPE_NAMES[dtype.value], shape=extents, strides=strides)
        return Tensor(self.ops, ref, "", len(shape))

    def from_pytorch(self, tensor: torch.Tensor, static_sizes: bool = False) -> Tensor:
        is_cpu = tensor.is_cpu and tensor.dim() == 0
        dtype = DataType(tensor.dtype)
        return self._define_by_strides(tensor.shape, tensor.stride(), dtype, static_sizes, is_cpu)

    @recorded("fd.define_scalar", val="value")
    def define_scalar(self, value: Any = None, dtype: DataType | None = None) -> Scalar:
        """A constant, or without a value an input."""
        if isinstance(value, DataType):
            value, dtype = None, value
        if dtype is None or dtype == DataType.Null:
            dtype = DataType.Double if value is None else NUMBER_DTYPES[type(value)]
        kind = number_type(dtype)
        if value is None:
            ref = self._add_input(dtype=DTYPE_NAMES[NUMBER_DTYPES[kind].value])
            return Scalar(self.ops, ref, "", dtype, formula_of(ref) if kind is int else None)
        return Scalar(self.ops, kind(value), "", dtype, formula_of(kind(value)))

    define_constant = define_scalar

    @recorded("fd.define_vector", size="values")
    def define_vector(
        self, values: Sequence[Scalar | int] | int, dtype: DataType = DataType.Int
    ) -> Vector:
        """Of these sizes, or an input that is a list of so many."""
        if isinstance(values, int):
            values = [self.define_scalar(None, dtype) for _ in range(values)]
        return Vector(self.ops, self.recording.unwrap(values), "")

    @recorded("fd.add_output", output="arg")
    def add_output(
        self,
        arg: Tensor | Scalar,
        alias_input: Tensor | Sequence[int] | None = None,
        stride_order: Sequence[int] | None = None,
    ) -> None:
        """With `alias_input`, it updates that input once all else has run, and is not returned."""
        if isinstance(alias_input, tuple | list):
            alias_input, stride_order = None, alias_input
        # A copy, in case it is a view of an input that is then updated.
        if isinstance(arg, Scalar):
            value = self.recording.emit("scalar_tensor", arg, dtype=arg.dtype)
        else:
            value = self.recording.emit("clone", arg)
        if alias_input is not None:
            if not isinstance(alias_input, Tensor) or alias_input.ref not in self._inputs:
                raise ValueError(f"{alias_input} is no input tensor, so it cannot be updated")
            self.recording.updates.append((alias_input, value))
            return
        outputs = self.recording.graph["outputs"]
        entry: dict[str, Any] = {"value": value.name, "name": f"output_{len(outputs)}"}
        if isinstance(arg, Tensor) and (stride_order := stride_order or arg.output_order):
            extents = [size.ref.name for size in self.ops.tensor_sizes(arg)]
            entry["strides"] = to_strides("", extents, [True] * arg.ndim, stride_order)
        outputs.append(entry)
