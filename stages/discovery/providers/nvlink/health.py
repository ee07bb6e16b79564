"""What `nvidia-smi` says of the state and health of a GPU's NVLink fabric."""

import re

# The health mask is only in the full report, in each GPU's section `Fabric`.
REPORT = ("nvidia-smi", "-q")
# All the rest would be hundreds of lines from every GPU of the cluster.
SHORT_REPORT = "nvidia-smi -q | grep -A 16 -w Fabric"

# Only what is known to be bad counts, since drivers add rows and values.
_BAD_VALUES = {
    "state": "not started|in progress",
    "status": r"(?!(?:nvml_)?success|\[?n/a|\[?not supported).+",
    "summary": "unhealthy|limited capacity",
    "bandwidth": "degraded",
    "route recovery in progress": "true",
    "route unhealthy": "true",
    "access timeout recovery": "true",
    "incorrect configuration": r"(?!none|false|n/a|not supported).+",
}


def complaint(row: str, value: str) -> str:
    """Empty if the value is sound."""
    bad = _BAD_VALUES.get(row.lower())
    return f"{row}: {value}" if bad and re.fullmatch(bad, value, re.IGNORECASE) else ""


def complaints_in(report: str) -> str:
    """The bad rows of every section `Fabric`, each once."""
    found: dict[str, None] = {}
    depth = None
    for line in report.splitlines():
        indent, (row, _, value) = len(line) - len(line.lstrip()), line.partition(":")
        if line.strip() == "Fabric":
            depth = indent
        elif depth is not None and indent > depth:
            found[complaint(row.strip(), value.strip())] = None
        else:
            depth = None
    return ", ".join(filter(None, found))
