"""The traffic that a manifest implies."""

import math

from tools.python.fusec.manifest import Json, Layout, Sizes, evaluate

__all__ = ["Json", "Layout", "Sizes", "bytes_moved", "evaluate"]


def bytes_moved(manifest: Json, sizes: Sizes) -> int:
    """Each input read once, and each output and updated input written once."""
    total = 0
    for entry in manifest["inputs"] + manifest["outputs"]:
        if "shape" in entry:
            layout = Layout.of(entry, sizes)
            elements = min(layout.span, math.prod(layout.shape))
            total += elements * layout.element_bytes * (2 if entry.get("updated") else 1)
    return total
