"""The entry points that put the wheel's programs on the PATH."""

import os
import sys

from .errors import Error
from .toolchain import find_program, tool_environment


def run(name: str) -> None:
    try:
        program = find_program(name)
    except Error as error:
        sys.exit(f"{name}: error: {error}")
    os.execve(program, [name, *sys.argv[1:]], tool_environment())


def fusec() -> None:
    run("fusec")


def fusec_run() -> None:
    run("fusec-run")
