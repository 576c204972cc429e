"""One long-lived `fusec-run --batch`."""

import json
import select
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .manifest import Json


class Batch:
    """The process starts on the first call, and again after it has ended."""

    def __init__(self, program: Path) -> None:
        self.program = program
        self.process: subprocess.Popen[str] | None = None

    def close(self) -> int:
        """Ends the process, and gives its exit status."""
        if self.process is None:
            return 0
        process, self.process = self.process, None
        process.kill()
        process.communicate()
        return process.returncode

    def call(self, arguments: Sequence[str], timeout: float | None = None) -> Json:
        """The answer to a command line. Its `status` is None after a crash."""
        if self.process is None or self.process.poll() is not None:
            self.close()
            self.process = subprocess.Popen(
                [self.program, "--batch"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
            )
        assert self.process.stdin and self.process.stdout
        try:
            print(json.dumps(arguments), file=self.process.stdin, flush=True)
            answered, _, _ = select.select([self.process.stdout], [], [], timeout)
            line = self.process.stdout.readline() if answered else ""
        except BaseException:
            self.close()  # Otherwise the next call would get this one's answer.
            raise
        if line:
            answer: Json = json.loads(line)
            return answer
        status = self.close()
        return {
            "status": None,
            "message": f"crashed with status {status}" if answered else "timed out",
        }
