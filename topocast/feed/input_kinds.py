"""Tells by content what kind of file a command's INPUT is."""

import re
from typing import Literal

from pipeline.errors import InputError
from pipeline.formats.documents import load_document
from pipeline.formats.encoding import decode_text
from stages.discovery.providers.fabrics.infiniband.formats import format_of

Kind = Literal["request", "model", "snapshot", "capture", "topology", "aws", "lldp"]

_SNIFFED_BYTES = 1 << 18
_LINES = re.MULTILINE | re.IGNORECASE

_MODEL = re.compile(r"^(?:switches|blocks) *:", _LINES).search
_DOCUMENT = re.compile(r"\A\s*(?:```.*\s*)?\{|^(?:provider|engine|nodes) *:", _LINES).search
# Text that starts as YAML or JSON does, after any comments.
_YAML = re.compile(r"""(?:\s++|#.*+|//.*+)*+(?:---\s|```|\{|["']?[a-z][A-Za-z]*+["']?:\s)""").match
_SNAPSHOT = re.compile(r'(?:\s++|#.*+|//.*+)*+\{\s*+"revision"\s*+:').match
# Whole lines of ibnetdiscover's, bare or after a prefix such as pdsh's: a record, and the forms of -p and -l.
_RECORD = re.compile(
    r"^[^#\n]{0,300}?\b(?:(?:Switch|Ca|Rt)\s+\d+\s+.[SHR]-[0-9a-fA-F]{16}|(?:CA|SW|RT)\s+\d+\s+\d+\s+0x[0-9a-fA-F]{16}"
    r"|(?:Switch|Ca|Router)\s*: 0x[0-9a-fA-F]{16} ports)",
    re.MULTILINE,
).search
# Every record has one, and this is far quicker to rule out.
_GUID = re.compile(r"[-x][0-9a-fA-F]{16}").search
# All that there may be of a run that failed or was cut off.
_TRACE = re.compile(r"# Topology file:|vendid=0x|ibwarn:|iberror:|DR path |.[SHR]-[0-9a-fA-F]{16}.\[").search
_TOPOLOGY = re.compile(
    r"^[ \t]*+(?:(?:SwitchName|BlockName|BlockSizes|RingName)[ \t]*+=|-\s++topology[ \t]*+:)", _LINES
).search
_INCLUDE = re.compile(r"^Include[ \t]++[^\s#]++[ \t]*+(?:#|$)", _LINES).search
_AWS = re.compile(r'\{\s*+(?:"NextToken":[^\n,]*+,\s*+)?"Instances"\s*+:').search

# Files that people try, each with what to do instead.
_REFUSALS = {
    r"=+NVSMI LOG=+|^(?:\S++ )?Attached GPUs\s++:": (
        "the output of nvidia-smi -q, which names no host; topocast runs nvidia-smi itself if the provider has "
        "accelerator: {source: nvidia-smi}, so set that and run topocast show -c CONFIG"
    ),
    r"^[ \t]*+(?:NodeName|ClusterName|SlurmctldHost)=": (
        "a slurm.conf or a list of Slurm's nodes, which says nothing of the wiring; give it with --nodes @FILE"
    ),
    r"\A(?:\s*+[\w.-]++: ++0x[0-9a-fA-F]{1,16}+)++\s*+\Z": "a list of GUIDs; give it with --node-name-map FILE",
    r"^INSTANCES\t|\|\s++DescribeInstanceTopology\s": "the AWS CLI's text; run it again with --output json",
}


def kind_of(data: bytes, name: str) -> Kind:
    """Raises `InputError` for a file of no kind that is read."""
    head = decode_text(data[:_SNIFFED_BYTES], name).replace("\xa0", " ")
    if _SNAPSHOT(head):
        return "snapshot"
    if (_GUID(head) and _RECORD(head)) or format_of(head, name):
        return "capture"
    if _MODEL(head):
        return "model"
    if _TOPOLOGY(head):
        return "topology"
    if _AWS(head):
        return "aws"
    if "lldp" in head.lower():
        from stages.discovery.providers.fabrics.lldp.saved import is_lldp_output

        if is_lldp_output(head):
            return "lldp"
    if not _DOCUMENT(head) and _TRACE(head):
        return "capture"
    for sign, refusal in _REFUSALS.items():
        if re.search(sign, head, re.MULTILINE):
            raise InputError(f"{name} is {refusal}")
    return "topology" if _INCLUDE(head) else _kind_of_document(data, head, name)


def _kind_of_document(data: bytes, head: str, name: str) -> Kind:
    unknown = (
        f"{name} is not a request, a model or ibnetdiscover output. topocast also reads Slurm's topology files, "
        "its own snapshots, and the output of iblinkinfo, ibdiagnet, OpenSM, sharp_cmd, lldpctl and "
        "aws ec2 describe-instance-topology"
    )
    try:
        document = load_document(data, name)
    except InputError as error:
        if _DOCUMENT(head):
            raise
        raise InputError(f"{unknown}; read as YAML, {error}" if _YAML(head) else unknown) from error
    if document is None:
        raise InputError(f"{name} is empty")
    if isinstance(document, list) and any(isinstance(item, dict) and "topology" in item for item in document):
        return "topology"
    keys = {key.lower() for key in document} if isinstance(document, dict) else set()
    if keys & {"switches", "blocks"}:
        return "model"
    if keys & {"sinks", "sources", "providers", "http", "requestaggregationdelay"}:
        raise InputError(f"{name} is a config; give it with -c to topocast serve, plan or show")
    if "revision" in keys:
        return "snapshot"
    if keys & {"provider", "engine", "nodes"}:
        return "request"
    raise InputError(unknown)
