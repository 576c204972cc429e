"""What `from_pretrained` does for a model, but for reading its weights."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.core_model_loading import revert_weight_conversion

from ..manifest import Json
from ..meta import meta_parameters


def without_weights(name: str | os.PathLike[str], dtype: torch.dtype | None) -> Any:
    config = AutoConfig.from_pretrained(name)
    with meta_parameters():
        return AutoModelForCausalLM.from_config(config, dtype=dtype or config.dtype)


@contextlib.contextmanager
def buffers_with_values(model: Any) -> Iterator[None]:
    """The meta buffers that no checkpoint has get the values that the config gives them."""
    saved, buffers = model.state_dict(), model.named_buffers(remove_duplicate=False)
    blanks = {path: x for path, x in buffers if x.is_meta and path not in saved}
    with contextlib.ExitStack() as patches:
        if blanks:
            with meta_parameters(), torch.device("cpu"):
                twin = type(model)._from_config(model.config, dtype=model.dtype)
        for path, blank in blanks.items():
            owner, _, key = path.rpartition(".")
            values = {key: twin.get_buffer(path).to(blank.dtype)}
            patches.enter_context(mock.patch.dict(model.get_submodule(owner)._buffers, values))
        yield


def add_checkpoint_names(model: Any, graph: Json) -> None:
    """transformers renames some models' weights as it loads them. The old names become aliases."""
    tensors = {path: torch.empty_like(x, device="meta") for path, x in model.state_dict().items()}
    paths = {id(x): path for path, x in tensors.items()}
    weights = {
        name: entry
        for entry in graph["inputs"]
        for name in [entry["name"], *entry.get("aliases", [])]
    }
    for old_name, x in revert_weight_conversion(model, dict(tensors)).items():
        if old_name not in weights and paths.get(id(x)) in weights:
            weights[paths[id(x)]].setdefault("aliases", []).append(old_name)
