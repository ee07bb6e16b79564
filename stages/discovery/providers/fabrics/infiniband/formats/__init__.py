"""The formats of other InfiniBand tools than `ibnetdiscover`, told apart by content."""

import re
from importlib import import_module

from pipeline.errors import InputError
from stages.discovery.providers.fabrics.infiniband.scan import Scan

# Each format by the name of its module. A line may start with a label such as pdsh's.
_SIGNS = {
    "iblinkinfo": r"^(?![ \t]*+#).{0,400}\)==>"
    r"|^(?:\S++ )?[ \t]*+(?:Switch:? 0x[0-9a-f]{16} .*:|CA: .*:\s++0x[0-9a-f]{16}\b)",
    "subnet_list": r"\{ (?:SW|CA|Rt)(?:-SM)? ++Ports:",
    "db_csv": r"^[ \t]*+START_(?:NODES|LINKS|RUN_INFO)\b",
    "sharp": r"(?i:^[ \t]*+SwitchName=\S++[ \t]++Nodes=0x[0-9a-f]++(?![^\s,]))|\A\s*+#.{0,40} by sharp_cmd",
}
_REFUSALS = {
    r'^(?:"[^\n]{0,200}", [^,\n]{0,80}, 0x[0-9a-f]{16}, LID \d|[ \t]*+#[ \t]++: IB# )': (
        "ibdiagnet's net_dump, which topocast does not read; "
        "give it ibdiagnet2.db_csv from the same folder, or the output of ibnetdiscover"
    ),
    r"<(?:FIs|LinkSummary)>|<Report [^>\n]{0,200}options=": (
        "an Omni-Path report, which topocast does not read; "
        "run Omni-Path's own opa2rm to make a topology.conf of it, and give topocast that file"
    ),
}


def format_of(head: str, name: str) -> str | None:
    """The format that a file's first part is in. Raises `InputError` for one that is known and not read."""
    # A live scan asks this of every host's ibnetdiscover output.
    if "vendid=0x" in head:
        return None
    for sign, refusal in _REFUSALS.items():
        if re.search(sign, head, re.MULTILINE):
            raise InputError(f"{name} is {refusal}")
    return next((form for form, sign in _SIGNS.items() if re.search(sign, head, re.MULTILINE)), None)


def read_format(form: str, text: str, name: str) -> Scan:
    scan: Scan = import_module(f"{__name__}.{form}").read(text, name)
    return scan
