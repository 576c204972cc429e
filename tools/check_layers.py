"""Checks that each library includes only what lib/CMakeLists.txt lets it depend on."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYER = re.compile(r"^fusec_layer\((\w+)(?:\s+DEPENDS\s+(.*?))?(?:\s+PRIVATE\s.*?)?\)", re.M | re.S)
INCLUDE = re.compile(r'#include "fusec/(\w+)/')


def visible_layers() -> dict[str, set[str]]:
    """Each layer with all those that it depends on, which must be listed before it."""
    visible: dict[str, set[str]] = {}
    for name, dependencies in LAYER.findall((ROOT / "lib/CMakeLists.txt").read_text()):
        visible[name] = {name}.union(*(visible[other] for other in dependencies.split()))
    return visible


def violations(layer: str, visible: set[str]) -> Iterator[str]:
    for folder in (ROOT / "include/fusec" / layer, ROOT / "lib" / layer):
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            for number, line in enumerate(path.read_text().splitlines(), start=1):
                if (match := INCLUDE.match(line)) and match[1] not in visible:
                    where = f"{path.relative_to(ROOT)}:{number}"
                    yield f"{where}: error: {layer} does not depend on {match[1]}"


def main() -> int:
    layers = visible_layers()
    errors = [error for layer, visible in layers.items() for error in violations(layer, visible)]
    print(*errors, f"{len(layers)} layers, {len(errors)} errors", sep="\n")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
