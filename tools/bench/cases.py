"""The sizes at which graphs are run."""

import copy
from dataclasses import dataclass
from typing import Any

from .manifest import Json, Sizes, bytes_moved

AWKWARD_SIZES = (0, 1, 3, 1023)
SWEEP_BYTES = 256 << 20
ROW_SYMBOL = "row_length"


@dataclass(frozen=True)
class Case:
    sizes: dict[str, int]
    timed: bool = False
    misaligned: bool = False
    row_length: int | None = None  # In a sweep.

    def __str__(self) -> str:
        words = [f"{name}={value}" for name, value in self.sizes.items()]
        return " ".join([*words, "misaligned"] if self.misaligned else words)


def nearest_allowed(symbol: Json, value: int) -> int:
    step: int = symbol["multiple_of"]
    value = -(-max(value, symbol["min"]) // step) * step
    return int(min(value, symbol.get("max", value) // step * step))


def hints(manifest: Json) -> dict[str, int]:
    return {s["name"]: nearest_allowed(s, s.get("hint", 256)) for s in manifest["symbols"]}


def shrink(manifest: Json, sizes: Sizes, max_bytes: int) -> dict[str, int]:
    """Halves the largest size until the tensors have grown by at most `max_bytes` from empty."""
    symbols = {symbol["name"]: symbol for symbol in manifest["symbols"]}
    smaller = dict(sizes)
    fixed_bytes = bytes_moved(manifest, smaller | dict.fromkeys(symbols, 0))
    while bytes_moved(manifest, smaller) - fixed_bytes > max_bytes:
        halves = {name: nearest_allowed(s, smaller[name] // 2 | 1) for name, s in symbols.items()}
        shrinkable = [name for name in symbols if halves[name] < smaller[name]]
        if not shrinkable:
            break
        name = max(shrinkable, key=smaller.__getitem__)
        smaller[name] = halves[name]
    return smaller


def awkward_cases(manifest: Json, max_bytes: int) -> list[Case]:
    """All symbols at each small size, then each at the large one, aligned and not."""
    *small, large = AWKWARD_SIZES
    symbols = manifest["symbols"]
    alike = [{s["name"]: nearest_allowed(s, size) for s in symbols} for size in small]
    tall = [alike[-1] | {s["name"]: nearest_allowed(s, large)} for s in symbols]
    candidates = [(sizes, False) for sizes in alike + tall]
    candidates += [(sizes, True) for sizes in [alike[-1], *tall]]
    cases: list[Case] = []
    for sizes, misaligned in candidates:
        case = Case(shrink(manifest, sizes, max_bytes), misaligned=misaligned)
        if case not in cases:
            cases.append(case)
    return cases


def row_length(graph: Json) -> int | str:
    """The last extent of the first input."""
    extent: int | str = graph["inputs"][0]["shape"][-1]
    return extent


def with_row_length(graph: Json, length: int | str) -> Json:
    """Replaces a literal row length wherever that number stands in a shape or an argument."""
    old = row_length(graph)

    def replace(item: Any) -> Any:
        if isinstance(item, list):
            return [replace(element) for element in item]
        if isinstance(item, dict):
            return {key: replace(value) for key, value in item.items()}
        return length if type(item) is int and item == old else item

    changed = copy.copy(graph)
    changed["inputs"], changed["nodes"] = replace(graph["inputs"]), replace(graph["nodes"])
    return changed


def sweep_case(manifest: Json, length: int, symbol_name: str | None) -> Case:
    """Scales the first other symbol so that about SWEEP_BYTES move."""
    sizes = hints(manifest) | ({symbol_name: length} if symbol_name else {})
    for symbol in manifest["symbols"]:
        if (name := symbol["name"]) != symbol_name:
            at_zero, at_one = (bytes_moved(manifest, sizes | {name: n}) for n in (0, 1))
            rows = max(1, SWEEP_BYTES // max(1, at_one - at_zero))
            sizes[name] = nearest_allowed(symbol, rows)
            break
    return Case(sizes, timed=True, row_length=length)
