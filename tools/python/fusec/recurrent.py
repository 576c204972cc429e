"""Keeps recurrent networks whole. PyTorch's tracers would unroll them, and fix their length.

So each call becomes one of a custom op, which has the same arguments and no decomposition.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.fx import GraphModule, Node
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .aten import RECURRENT_SPACE

OPTIONS = (
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, "
    "bool bidirectional, bool batch_first"
)


def fake_results(x: torch.Tensor, hx: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    *_, is_bidirectional, is_batch_first = options
    states = tree_leaves(hx)
    steps, batch = (x.shape[1], x.shape[0]) if is_batch_first else x.shape[:2]
    output = x.new_empty(steps, batch, states[0].shape[2] * (2 if is_bidirectional else 1))
    finals = (state.new_empty(state.shape) for state in states)
    return output.transpose(0, 1) if is_batch_first else output, *finals


def define(name: str) -> Any:
    space = getattr(torch.ops, RECURRENT_SPACE)
    if not hasattr(space, name):  # The package may have been imported under another name too.
        state, results = ("Tensor[]", 3) if name == "lstm" else ("Tensor", 2)
        op = torch.library.custom_op(
            f"{RECURRENT_SPACE}::{name}",
            lambda *args: getattr(torch, name)(*args),
            mutates_args=(),
            schema=f"(Tensor input, {state} hx, {OPTIONS}) -> ({', '.join(['Tensor'] * results)})",
        )
        op.register_fake(fake_results)
    return getattr(space, name).default


WHOLE_OPS: dict[Callable[..., Any], Any] = {
    getattr(torch, name): define(name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
}


def is_padded_call(function: Any, args: Sequence[Any]) -> bool:
    """Whether it runs a network on a tensor, as opposed to a PackedSequence."""
    is_network = any(function is each for each in WHOLE_OPS)
    return is_network and len(args) == 9 and isinstance(args[3], bool)


class WholeNetworks(TorchFunctionMode):
    """Under autocast, only PyTorch's own steps know their dtypes."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if is_padded_call(func, args) and not torch.is_autocast_enabled(args[0].device.type):
            func = WHOLE_OPS[func]
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def whole_networks() -> Iterator[None]:
    """For one call of `torch.export`.

    A module that finds fake weights lists them anew, of which PyTorch warns. On a GPU it would also
    ask for their addresses, to pack them for cuDNN.
    """
    keep_apart = mock.patch.object(torch.nn.RNNBase, "flatten_parameters", lambda _: None)
    with WholeNetworks(), keep_apart, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"The tensor attributes \S*_flat_weights")
        yield


def examples_of(nodes: Sequence[Node]) -> list[torch.Tensor]:
    return tree_leaves([node.meta["example_value"] for node in nodes])


def keep_networks_whole(module: GraphModule) -> None:
    """For Dynamo's graph. The custom ops have no gradients, no autocast and no seed."""
    for node in module.graph.nodes:
        if is_padded_call(node.target, node.args):
            results, (dropout, trains) = examples_of([node]), node.args[5:7]
            dtypes = {x.dtype for x in results + examples_of(node.all_input_nodes)}
            if len(dtypes) == 1 and not results[0].requires_grad and not (dropout and trains):
                node.target = WHOLE_OPS[node.target]
    module.recompile()
