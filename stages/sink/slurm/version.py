"""Slurm's releases, as far as they differ in the files that they load."""

import re

Version = tuple[int, int]

NEWEST: Version = (26, 5)
BLOCK_SIZES_SINCE: Version = (24, 5)
YAML_SINCE: Version = (25, 5)
DYNAMIC_SINCE: Version = (25, 5)
# Empty leaves, and blocks that are empty or below the base size.
SHORT_UNITS_SINCE: Version = (25, 5)


def parse_version(text: str) -> Version | None:
    """Reads `24.11`, `24.11.5` and `slurm-wlm 24.11.5`."""
    found = re.search(r"^(?:slurm\S* |v)?([0-9]{2})\.([0-9]{1,2})(?:[.-]\S*)?\s*$", text.strip(), re.MULTILINE)
    return (int(found[1]), int(found[2])) if found else None


def release(version: Version) -> str:
    return f"Slurm {version[0]}.{version[1]:02}"
