"""Keeps recordings on disk, so that most runs never import PyTorch."""

import hashlib
import importlib.metadata
import os
import pickle
from collections.abc import Callable, Set
from pathlib import Path
from typing import TypeVar

from .cases import Recording, Suite

T = TypeVar("T")

RECORDER_SOURCES = ("cases.py", "record.py", "tensors.py", "trace.py", "../python/fusec/aten.py")


class Cache:
    def __init__(self, root: Path, oracle: str) -> None:
        sources = b"".join((Path(__file__).parent / name).read_bytes() for name in RECORDER_SOURCES)
        recorder = hashlib.sha256(sources).hexdigest()[:8]
        self.oracle = oracle
        self.directory = root / f"torch-{importlib.metadata.version('torch')}-{oracle}-{recorder}"
        self.directory.mkdir(parents=True, exist_ok=True)

    def fetch(self, name: str, make: Callable[[], T], is_fresh: Callable[[T], bool]) -> T:
        path = self.directory / f"{name}.pickle"
        if path.exists():
            kept: T = pickle.loads(path.read_bytes())
            if is_fresh(kept):
                return kept
        made = make()
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(made))
        partial.replace(path)
        return made

    def names_by_opinfo(self) -> dict[str, list[str]]:
        def make() -> dict[str, list[str]]:
            from . import record

            return record.names_by_opinfo()

        return self.fetch("opinfos", make, lambda _: True)

    def recording(self, suite: Suite, known: Set[str]) -> Recording:
        def make() -> Recording:
            from . import record

            return record.record(suite, known, self.oracle)

        return self.fetch(str(suite), make, lambda kept: known.isdisjoint(kept.decomposed))
