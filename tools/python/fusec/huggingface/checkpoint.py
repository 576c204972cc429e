"""Lets a graph read checkpoints whose weights transformers renames or joins as it loads them."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from transformers.core_model_loading import revert_weight_conversion

from ..aten import dtype_name
from ..exporter import Exported
from ..manifest import Json

Pieces = dict[str, torch.Tensor]


class KeepingViews(TorchFunctionMode):
    """Makes `contiguous` copy nothing, so that a view still shows where in its base it lies."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return args[0] if function is torch.Tensor.contiguous else function(*args, **kwargs or {})


def saved_pieces(model: Any) -> dict[str, Pieces]:
    """For each of the model's tensors that a checkpoint holds unchanged, the views of it that are
    saved, by their names and in the order of their elements.
    """
    tensors = {
        path: torch.empty(x.shape, dtype=x.dtype, device="meta")
        for path, x in model.state_dict().items()
    }
    paths = {StorageWeakRef(x.untyped_storage()): path for path, x in tensors.items()}
    with KeepingViews():
        saved = revert_weight_conversion(model, dict(tensors))
    pieces: dict[str, Pieces] = {}
    for name, x in sorted(saved.items(), key=lambda item: item[1].storage_offset()):
        if path := paths.get(StorageWeakRef(x.untyped_storage())):
            pieces.setdefault(path, {})[name] = x
    return {path: views for path, views in pieces.items() if joins_to(views, tensors[path])}


def joins_to(pieces: Pieces, whole: torch.Tensor) -> bool:
    """Whether `cat` of the pieces gives the elements of `whole` in their order."""
    views = list(pieces.values())
    if len(views) == 1:
        return views[0].shape == whole.shape and views[0].is_contiguous()
    bounds = [0, *itertools.accumulate(x.numel() for x in views)]
    return bounds == [*(x.storage_offset() for x in views), whole.numel()] and all(
        x.dim() and x.is_contiguous() and x.shape[1:] == views[0].shape[1:] for x in views
    )


def weights_by_name(graph: Json) -> dict[str, Json]:
    return {
        name: entry
        for entry in graph["inputs"]
        for name in [entry["name"], *entry.get("aliases", [])]
    }


def add_checkpoint_names(model: Any, graph: Json) -> None:
    """A renamed weight gets its old name as an alias."""
    weights = weights_by_name(graph)
    for path, (old_name, *others) in saved_pieces(model).items():
        if not others and old_name not in weights and path in weights:
            weights[path].setdefault("aliases", []).append(old_name)


def join_checkpoint_pieces(model: Any, exported: Exported) -> None:
    """Where a checkpoint has a weight in pieces, such as a matrix for each expert, those become the
    graph's weights. fusec joins them once, as it loads them.
    """
    graph, weights = exported.graph, weights_by_name(exported.graph)
    for path, pieces in saved_pieces(model).items():
        if len(pieces) == 1 or path not in weights:
            continue
        whole = weights[path]
        name, joined = whole["name"], f"{whole['name']}.joined"
        graph["inputs"].remove(whole)
        graph["inputs"] += [
            {"name": key, "dtype": dtype_name(x), "shape": list(x.shape), "role": "weight"}
            for key, x in pieces.items()
        ]
        graph["nodes"] += [
            {"op": "cat", "args": [list(pieces)], "out": joined},
            {"op": "reshape", "args": [joined, whole["shape"]], "out": name},
        ]
        del exported.weights[name]
        exported.weights.update(pieces)
