"""Runs cases through one long-lived `fusec-run --batch`."""

import enum
import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tools.python.fusec.batch import Batch
from tools.python.fusec.tensor_files import from_safetensors, to_safetensors

from .cases import Case, Json
from .catalog import Difference
from .judge import CLOSE, LISTED, judge
from .tensors import Tensor

TIMEOUT_SECONDS = 120
BAD_GRAPH = 1


class Verdict(enum.Enum):
    PASSED = "passed"
    REFUSED = "refused"
    WRONG = "wrong"


@dataclass(frozen=True)
class Outcome:
    case: str
    verdict: Verdict
    detail: str = ""

    @property
    def is_close(self) -> bool:
        """Wrong, though by so little that PyTorch's own tests would pass it."""
        return self.detail.endswith(CLOSE)

    @property
    def fails_run(self) -> bool:
        return self.verdict == Verdict.WRONG and not self.detail.endswith(LISTED)


@dataclass
class Runner:
    program: Path
    device: str
    flags: list[str]
    differences: list[Difference]
    keep: Path | None

    def __post_init__(self) -> None:
        self.batch = Batch(self.program)

    def close(self) -> None:
        self.batch.close()

    def call(self, arguments: list[str]) -> tuple[int | None, str]:
        """The exit status, or None after a crash, and the messages."""
        reply = self.batch.call(arguments, TIMEOUT_SECONDS)
        return reply["status"], reply["message"]

    def run_in(self, directory: Path, case: Case, graph: Json) -> tuple[Verdict, str]:
        source = directory / "graph.json"
        inputs, outputs = directory / "in.safetensors", directory / "out.safetensors"
        source.write_text(json.dumps(graph))
        inputs.write_bytes(to_safetensors(case.inputs))
        arguments = [str(source), "--inputs", str(inputs), "--outputs", str(outputs)]
        arguments += ["--device", self.device, *self.flags]
        if case.is_random() and self.device != "reference":
            arguments.append("--check")
        status, message = self.call(arguments)
        message = next((line for line in message.splitlines() if "error" in line), message)
        # An error that points at no place in the graph is a failure of the run.
        is_refusal = status == BAD_GRAPH and message.startswith(f"{source}:")
        if status != 0 and not is_refusal and self.device == "gpu":
            self.close()  # A device-side assertion ends the context.
        if status == BAD_GRAPH and case.error:
            return Verdict.PASSED, ""
        if is_refusal:
            return Verdict.REFUSED, message.partition("error: ")[2]
        if status != 0:
            return Verdict.WRONG, message
        if case.error:
            return Verdict.WRONG, f"accepted, where eager says: {case.error.splitlines()[0]}"
        results = from_safetensors(outputs.read_bytes())
        fault = judge(
            case, {name: Tensor.of(raw) for name, raw in results.items()}, self.differences
        )
        return (Verdict.WRONG, fault) if fault else (Verdict.PASSED, "")

    def run(self, case: Case, graph: Json) -> Outcome:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            verdict, detail = self.run_in(directory, case, graph)
            if self.keep and verdict != Verdict.PASSED:
                eager = {name: expected.eager for name, expected in case.expected.items()}
                (directory / "eager.safetensors").write_bytes(to_safetensors(eager))
                shutil.copytree(directory, self.keep / case.name, dirs_exist_ok=True)
        return Outcome(case.name, verdict, detail)
