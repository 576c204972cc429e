"""Traces a function that computes gradients, such as a training step.

torch.export records ops before autograd sees them, so it misses the tensors that a composite op
saves for its gradient. A function that turns out to need them is traced again, below autograd.
"""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental import proxy_tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .errors import UnsupportedError

GRADIENT_CALLS = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)


class NeedsGradients(BaseException):
    """Ends a trace before autograd runs. No `except Exception` of a model's may catch it."""


class StopAtGradients(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in GRADIENT_CALLS:
            raise NeedsGradients
        return func(*args, **(kwargs or {}))


class RefuseOutsiders(TorchFunctionMode):
    """Autograd would leave a fake gradient on a real tensor, such as a global model's."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        for x in tree_leaves((args, kwargs)) if torch.is_grad_enabled() else ():
            if isinstance(x, torch.Tensor) and x.requires_grad and not is_fake(x):
                raise UnsupportedError(
                    "a tensor that needs a gradient is neither an argument nor the module's; "
                    "export a torch.nn.Module that holds the model"
                )
        return func(*args, **(kwargs or {}))


def refuse_optimizer(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Its step would find no gradients, and so drop the update without a word."""
    if not all(is_fake(x) for group in optimizer.param_groups for x in group["params"]):
        raise UnsupportedError(
            f"{type(optimizer).__name__} holds tensors that the export cannot see; write the "
            "update with tensor ops, and keep its state in buffers"
        )


@contextlib.contextmanager
def below_autograd(module: torch.nn.Module) -> Iterator[None]:
    """Within it, an export of `module` records the ops that reach the device."""
    forward = module.forward

    def traced(*args: Any, **kwargs: Any) -> Any:
        outer: Any = proxy_tensor.get_proxy_mode()
        inner = proxy_tensor.ProxyTorchDispatchMode(
            outer.tracer,
            outer.tracing_mode,
            _allow_fake_constant=outer._allow_fake_constant,
            _error_on_data_dependent_ops=outer._error_on_data_dependent_ops,
        )
        with (
            proxy_tensor._temp_remove_pre_dispatch_torch_function_mode(),
            proxy_tensor.disable_proxy_modes_tracing(),
            inner,
            RefuseOutsiders(),
            torch.enable_grad(),
            torch.backends.cudnn.flags(enabled=False),  # It has ops of its own.
        ):
            return forward(*args, **kwargs)

    traced.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    with (
        mock.patch.object(module, "forward", traced),
        register_optimizer_step_pre_hook(refuse_optimizer),
    ):
        yield
