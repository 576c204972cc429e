"""Keeps what the compilers make on disk, under the hash of all that it was made from."""

import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def root() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("FUSEC_CACHE_DIR") or Path(caches, "fusec")).resolve()


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


# Programs are large, so each is read once in a process.
program_digest = functools.cache(file_digest)


def fetch(sources: list[str], fill: Callable[[Path], None]) -> Path:
    """The folder for these sources, which `fill` makes if it is missing.

    It appears whole, by one rename, and never changes. So nobody needs a lock, and of several
    processes that fill it at once the first to finish wins.
    """
    folder = root() / hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:32]
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as scratch:
        partial = Path(scratch, "entry")
        partial.mkdir()
        fill(partial)
        try:
            partial.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
    return folder
