"""Reads a file that the command line names."""

import os
import sys
from pathlib import Path

from pipeline.errors import InputError

MAX_INPUT_BYTES = 256 << 20


def read_argument(argument: str) -> tuple[str, bytes]:
    """Unlike a file that a config names, this may be a pipe."""
    name = "standard input" if argument == "-" else argument
    try:
        with sys.stdin.buffer if argument == "-" else Path(argument).open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_INPUT_BYTES
            data = b"" if too_large else file.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    if too_large or len(data) > MAX_INPUT_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB")
    return name, data
