"""What `from_pretrained` does for a model, but for reading its weights."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from transformers import AutoConfig, AutoModelForCausalLM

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
