"""Where code that was written for nvFuser looks for this function."""

from .values import torch_dtype_to_nvfuser_dtype

__all__ = ["torch_dtype_to_nvfuser_dtype"]
