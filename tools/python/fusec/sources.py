"""Finds the line of the user's code behind a node or a frame of the stack."""

import os
import re
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from types import FrameType

import torch
from torch.fx import Node

TORCH = os.path.dirname(torch.__file__) + os.sep
FUSEC = os.path.dirname(__file__) + os.sep
PYTHON = sysconfig.get_path("stdlib") + os.sep

Line = tuple[str, int | str | None, str | None]
"""A file, a line's number and its text."""


def is_users(file: str) -> bool:
    """Libraries of models count as the user's code."""
    is_pythons = file.startswith(PYTHON) and "-packages" not in file
    return not (is_pythons or file.startswith((TORCH, FUSEC, "<eval_with_key>", "<frozen")))


def innermost(lines: Sequence[Line]) -> str:
    """The last of the user's lines, or else of any."""
    if not lines:
        return ""
    file, number, text = max(reversed(lines), key=lambda line: (is_users(line[0]), bool(line[2])))
    return f"{file}:{number}: {(text or '').strip()}"


def line_of_trace(trace: str | None) -> str:
    return innermost(re.findall(r'File "(.*)", line (\d+), in .*\n(.*)', (trace or "") + "\n"))


def line_of_node(node: Node) -> str:
    return line_of_trace(node.stack_trace) or node.name


def line_of_frames(frames: Iterable[tuple[FrameType, int]]) -> str:
    """`frames` start with the outermost, and come with their lines' numbers."""
    stack = traceback.StackSummary.extract(frames)
    return innermost([(frame.filename, frame.lineno, frame.line) for frame in stack])
