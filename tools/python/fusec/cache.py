"""Keeps what the compilers make on disk, under the hash of all that it was made from."""

import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

DIGESTS = "digests.json"
"""In each entry, the hashes of its other files."""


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


def is_whole(folder: Path) -> bool:
    try:
        digests = json.loads((folder / DIGESTS).read_bytes())
        matches = [file_digest(folder / name) == digest for name, digest in digests.items()]
        return any(matches) and all(matches)
    except (OSError, ValueError, AttributeError):
        return False


def fetch(sources: list[str], fill: Callable[[Path], object]) -> Path:
    """The folder for these sources, which `fill` makes if it is missing or damaged.

    It appears whole, by one rename, and is repaired by a rename of each file. So nobody needs a
    lock, and of several processes that fill it at once the first to finish wins.
    """
    folder = root() / hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:32]
    if is_whole(folder):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as scratch:
        partial = Path(scratch, "entry")
        partial.mkdir()
        fill(partial)
        digests = {path.name: file_digest(path) for path in partial.iterdir()}
        (partial / DIGESTS).write_text(json.dumps(digests))
        if folder.is_file():
            folder.unlink(missing_ok=True)
        try:
            partial.rename(folder)
        except OSError:
            if not is_whole(folder):
                for name in [*digests, DIGESTS]:
                    (partial / name).replace(folder / name)
    return folder
