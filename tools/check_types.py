"""Checks that no two files define a type of the same qualified name.

The linker would silently merge their inline members, such as destructors. This relies on
clang-format, which starts a line with each definition at a namespace's scope.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NAMESPACE = re.compile(r"namespace ([\w:]*) ?\{$")
DEFINITION = re.compile(
    r"(?:template <.*> )?(?:struct|class|union|enum(?: class)?) (\w+(?:::\w+)*)"
    r"(?: final)?(?: \{| : |$)"
)


def definitions(path: Path) -> Iterator[tuple[str, int]]:
    """The name and line of each type outside an anonymous namespace."""
    scopes: list[str] = []
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        if match := NAMESPACE.match(line):
            scopes.append(match[1])
        elif line.startswith("} // namespace"):
            scopes.pop()
        elif (match := DEFINITION.match(line)) and all(scopes):
            yield "::".join([*scopes, match[1]]), number


def main() -> int:
    folders = [ROOT / folder for folder in ("include", "lib", "test", "tools")]
    paths = sorted(p for folder in folders for p in folder.rglob("*") if p.suffix in (".h", ".cpp"))
    first: dict[str, str] = {}
    errors = []
    for path in paths:
        for name, number in definitions(path):
            where = f"{path.relative_to(ROOT)}:{number}"
            if first.setdefault(name, where) != where:
                errors.append(f"{where}: error: {name} is also defined at {first[name]}")
    print(*errors, f"{len(first)} types, {len(errors)} errors", sep="\n")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
