"""nvFuser's Python interface, on fusec: see docs/nvfuser.md."""

from .definition import Fusion, FusionCache, FusionDefinition
from .layouts import compute_contiguity, compute_tensor_descriptor
from .values import DataType, Scalar, Tensor, Vector, torch_dtype_to_nvfuser_dtype

__all__ = [
    "DataType",
    "Fusion",
    "FusionCache",
    "FusionDefinition",
    "Scalar",
    "Tensor",
    "Vector",
    "compute_contiguity",
    "compute_tensor_descriptor",
    "torch_dtype_to_nvfuser_dtype",
]
