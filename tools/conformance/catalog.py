"""The ops that fusec means to have, and the listed differences between PyTorch's builds."""

import csv
from dataclasses import dataclass
from pathlib import Path

from tools.python.fusec.toolchain import list_overloads

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Op:
    name: str
    family: str
    tier: str
    opinfos: tuple[str, ...] = ()
    """OpInfos that test this op under another name."""


@dataclass(frozen=True)
class Difference:
    """What eager on CUDA gives for some results of a call, where the CPU build gives otherwise."""

    call: str
    dtypes: tuple[str, ...]
    results: tuple[str, ...]
    rule: str


def read_table(name: str) -> list[dict[str, str]]:
    with (HERE / name).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", restval=""))


def load_ops(fusec: Path) -> dict[str, Op]:
    """The ops of ops.tsv, so that a missing one counts as refused, and any more that fusec has."""
    ops = {
        row["op"]: Op(row["op"], row["family"], row["tier"], tuple(row["opinfos"].split()))
        for row in read_table("ops.tsv")
    }
    for overload in sorted(list_overloads(fusec)):
        name = overload.split(".")[0].removesuffix("_")
        if name != "prims":
            ops.setdefault(name, Op(name, "other", "other"))
    return ops


def load_differences() -> list[Difference]:
    return [
        Difference(
            row["call"], tuple(row["dtypes"].split()), tuple(row["results"].split()), row["rule"]
        )
        for row in read_table("differences.tsv")
    ]


def owner(opinfo: str, names: list[str], ops: dict[str, Op]) -> Op | None:
    """The op that an OpInfo tests, given the names that it goes by."""
    for op in ops.values():
        if opinfo in op.opinfos:
            return op
    return next((ops[name] for name in names if name in ops), None)
