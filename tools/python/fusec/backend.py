"""The `torch.compile` backend "fusec"."""

import functools
import logging
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch._inductor import list_mode_options
from torch.fx import GraphModule, Node

from .aliases import apart, reveal_aliases, unless_overlapping
from .aten import DTYPE_NAMES
from .errors import CompileError
from .gpu import arch_of
from .kernel import Kernel
from .manifest import Json, Layout
from .partition import Group, call_of, hint, partition, predecessors, tensors_of
from .program import Program, find_culprit, to_text
from .recurrent import keep_networks_whole
from .sizes import describe_symbol, expression
from .support import decompositions, find_eager_calls, takes_from_library
from .translate import Translator, is_item, value_of
from .updates import base_of, hoist_updates, overtaken, return_views_of_inputs

EMPTY_GRAPH: Json = {"inputs": [], "nodes": [], "outputs": []}

log = logging.getLogger("fusec")


@dataclass(frozen=True)
class Options:
    flags: Sequence[str] = ()
    """For the compiler."""
    fuse_products: bool | None = None
    """Whether to compile large products, convolutions and attention. None: where it is faster."""


@dataclass(frozen=True)
class Source:
    """Where a symbol's value is found at run time: an input, or the extent of an axis of it."""

    size: torch.SymInt
    node: Node
    axis: int | None


def find_sources(graph: torch.fx.Graph) -> dict[sympy.Symbol, Source]:
    sources: dict[sympy.Symbol, Source] = {}
    for node in graph.find_nodes(op="placeholder"):
        value = value_of(node)
        extents = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
        for axis, size in extents:
            is_symbol = isinstance(size, torch.SymInt) and expression(size).is_Symbol
            if is_symbol and size.node.hint is not None:
                sources.setdefault(expression(size), Source(size, node, axis))
    return sources


def read_sizes_from_inputs(graph: torch.fx.Graph) -> None:
    """Otherwise a value would be stored only so that its size can be asked."""
    sources = find_sources(graph)
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sym_size.int):
        if source := sources.get(expression(value_of(node))):
            if source.axis is None:
                node.replace_all_uses_with(source.node)
            else:
                node.args = (source.node, source.axis)


class Part:
    """A group as a graph. Its names are positional, so that equal layers share one build."""

    def __init__(self, group: Group, sources: Mapping[sympy.Symbol, Source]) -> None:
        self.group = group
        self.translator = translator = Translator({symbol: str(symbol) for symbol in sources})
        for i, node in enumerate(group.inputs):
            translator.add_input(node, f"x{i}")
        for i, node in enumerate(group.nodes):
            if not is_item(node):
                translator.add_call(node, f"v{i}")
        for i, node in enumerate(group.outputs):
            translator.add_output(node, f"y{i}")
        used = sorted(translator.used_symbols, key=str)
        self.sources = {str(symbol): sources[symbol] for symbol in used}
        self.graph: Json = {"name": self.name(), "symbols": {}} | translator.graph
        self.scalars: list[str] = []
        for name, source in self.sources.items():
            limits = source.size.node.shape_env.var_to_range[expression(source.size)]
            if limits.lower >= 0:
                self.graph["symbols"][name] = describe_symbol(limits, hint(source.size))
            else:
                self.scalars.append(name)
                self.graph["inputs"].append({"name": name, "dtype": "i64"})

    def op_names(self) -> list[str]:
        return [n.target.overloadpacket.__name__ for n in self.group.members if not is_item(n)]

    def name(self) -> str:
        """For profilers."""
        return "_".join(name.strip("_") for name in list(dict.fromkeys(self.op_names()))[:6])

    def refusals(self, built: Program | CompileError) -> dict[Node, str]:
        """The calls that must go to eager before the rest can be built."""
        if isinstance(built, CompileError):
            culprit = find_culprit(self.graph, built)
            node = culprit and self.translator.owner(culprit[0])
            if culprit and node in self.group.nodes:
                return {call_of(node): culprit[1]}
            log.warning("%d ops are left to eager: %s", len(self.op_names()), built)
            log.debug("their graph:\n%s", to_text(self.graph))
            return dict.fromkeys(map(call_of, self.group.members), "its group did not compile")
        views = {base_of(node) for node in self.group.inputs if base_of(node) is not node}
        if shared := [update for update in self.group.updates if update.args[0] in views]:
            return dict.fromkeys(shared, "its part reads a view of the input that eager made")
        # fusec follows PyTorch on CUDA, where a few ops give other results than on the CPU.
        hints = {name: hint(source.size) for name, source in self.sources.items()}
        return {
            call_of(node): "its result has another shape or dtype on this device"
            for node, entry in zip(self.group.outputs, built.manifest["outputs"], strict=True)
            if entry["dtype"] != DTYPE_NAMES[value_of(node).dtype]
            or Layout.of(entry, hints).shape != list(map(hint, value_of(node).shape))
        }

    def emit(self, kernel: Kernel, graph: torch.fx.Graph, copies: dict[Node, Node]) -> None:
        """Adds the kernel's call to the new graph, and its results to `copies`."""
        sizes = {
            name: copies[source.node]
            if source.axis is None
            else graph.call_method("size", (copies[source.node], source.axis))
            for name, source in self.sources.items()
        }
        inputs = [copies[node] for node in self.group.inputs] + [sizes[n] for n in self.scalars]
        symbols = {symbol["name"]: sizes[symbol["name"]] for symbol in kernel.manifest["symbols"]}

        def fused(values: Sequence[Any], symbols: Mapping[str, int]) -> list[torch.Tensor]:
            return kernel.run(values, symbols)

        results = graph.call_function(fused, (inputs, symbols))
        for i, node in enumerate(self.group.outputs):
            copies[node] = graph.call_function(operator.getitem, (results, i))
        for update in self.group.updates:
            copies[update] = copies[update.args[0]]


def build(graph: Json, flags: Sequence[str], arch: str | None) -> Program | CompileError:
    try:
        program = Program(graph, flags)
        if arch:
            program.library(arch)
    except CompileError as error:
        return error
    return program


def build_parts(
    graph: torch.fx.Graph, device: torch.device, options: Options
) -> list[tuple[Part, Program]]:
    """Partitions the graph anew until fusec accepts every part."""
    sources = find_sources(graph)
    symbols = {symbol: str(symbol) for symbol in sources}
    calls = {node for node in graph.nodes if node.op == "call_function" and not is_item(node)}
    arch = arch_of(device) if device.type == "cuda" else None
    takes = functools.partial(takes_from_library, arch=arch, wanted=options.fuse_products)
    eager = find_eager_calls(graph, device, symbols, takes)
    # A bad flag or a missing tool is an error, and no reason to leave everything to eager.
    if isinstance(trial := build(EMPTY_GRAPH, options.flags, arch), CompileError):
        raise trial
    builds: dict[str, Program | CompileError] = {}
    while True:
        parts = [Part(group, sources) for group in partition(graph, calls - eager.keys())]
        texts = [to_text(part.graph) for part in parts]
        new = {t: part.graph for t, part in zip(texts, parts, strict=True) if t not in builds}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            built = pool.map(lambda each: build(each, options.flags, arch), new.values())
            builds.update(zip(new, built, strict=True))
        pairs: list[tuple[Part, Any]] = [(p, builds[t]) for p, t in zip(parts, texts, strict=True)]
        refusals = {n: why for part, result in pairs for n, why in part.refusals(result).items()}
        if not refusals:
            break
        eager |= refusals
    for call, reason in eager.items():
        if tensors_of(call):
            log.info("eager: %s: %s", call.target, reason)
    for part, program in pairs:
        log.info("fused: %s: %s", " ".join(part.op_names()), program.source)
    return pairs


def assemble(module: GraphModule, kernels: Mapping[Part, Kernel]) -> GraphModule:
    """Eager calls keep their order, unless a part needs one sooner."""
    graph, copies = torch.fx.Graph(), {}
    # AOTAutograd passes a list and lets it be emptied, so each input is freed after its last use.
    arguments = graph.placeholder("arguments")
    for i, node in enumerate(module.graph.find_nodes(op="placeholder")):
        copies[node] = graph.call_function(operator.getitem, (arguments, i))
    graph.call_method("clear", (arguments,))

    parts = {node: part for part in kernels for node in part.group.members}
    free = {node for part in kernels for node in part.group.nodes} - parts.keys()
    emitted: set[Part] = set()

    def is_done(node: Node) -> bool:
        return node in copies or parts.get(node) in emitted

    def needs(node: Node) -> list[Node]:
        if not (part := parts.get(node)):
            return predecessors(node)
        earlier = [other for update in part.group.updates for other in overtaken(update)]
        return part.group.inputs + [other for other in earlier if parts.get(other) is not part]

    for root in module.graph.nodes:
        if root in free or (root in parts and root is not parts[root].group.members[-1]):
            continue
        pending = [root]
        while pending:
            if is_done(node := pending[-1]):
                pending.pop()
            elif missing := [need for need in needs(node) if not is_done(need)]:
                pending += reversed(missing)
            elif part := parts.get(node):
                part.emit(kernels[part], graph, copies)
                emitted.add(part)
            else:
                copies[node] = graph.node_copy(node, copies.__getitem__)
    return GraphModule(module, graph)


def compile_graph(module: GraphModule, _inputs: Any, options: Options) -> Callable[..., Any]:
    devices = [x.device for node in module.graph.nodes for x in tensors_of(node)]
    device = next((device for device in devices if device.type == "cuda"), torch.device("cpu"))
    read_sizes_from_inputs(module.graph)
    module.graph.eliminate_dead_code()
    hoist_updates(module.graph)
    parts = build_parts(module.graph, device, options)
    assembled = assemble(module, {part: Kernel(program, device=device) for part, program in parts})

    def run(arguments: list[Any]) -> Any:
        return assembled.forward(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def traced_facts() -> Any:
    """What AOTAutograd has found out about the inputs and outputs. None without Dynamo."""
    context = TracingContext.try_get()
    return context and context.fw_metadata


def compile_forward(module: GraphModule, inputs: Any, options: Options) -> Callable[..., Any]:
    if facts := traced_facts():
        # Effect tokens and the updates that AOTAutograd makes itself precede the user's outputs.
        first = len(facts.tokens) + facts.num_mutated_inp_runtime_indices
        kinds = enumerate((output.output_type.name for output in facts.output_info), first)
        aliases = {i for i, kind in kinds if kind in ("alias_of_input", "is_input")}
        return_views_of_inputs(module.graph, aliases)
    return compile_graph(module, inputs, options)


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` has the fields of `Options`. Each `mode` of `torch.compile` gives the same code."""
    list_mode_options(mode)  # Raises for an unknown one.
    chosen = Options(**(options or {}))
    if torch.are_deterministic_algorithms_enabled() and "--deterministic" not in chosen.flags:
        chosen = Options([*chosen.flags, "--deterministic"], chosen.fuse_products)
    keep_networks_whole(module)
    reveal_aliases(module)
    compiler = aot_autograd(
        fw_compiler=functools.partial(compile_forward, options=chosen),
        bw_compiler=functools.partial(compile_graph, options=chosen),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    compiled = compiler(module, apart(module, example_inputs))
    if not (facts := traced_facts()):
        return compiled
    if len(facts.input_info) < len(example_inputs):
        # AOTAutograd made them views of one input, at offsets that nothing guards.
        log.warning("a graph is left to eager: an input that it updates shares another's storage")
        return module.forward
    updated = {i for i, info in enumerate(facts.input_info) if info.mutates_data}
    return unless_overlapping(compiled, module.forward, updated) if updated else compiled
