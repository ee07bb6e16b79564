"""One line of the API server's audit log."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class AuditEvent:
    user: str
    verb: str
    # With its subresource, as in RBAC: "pods/exec".
    resource: str
    api_version: str
    namespace: str
    name: str
    code: int
    uri: str
    time: str


def audit_event(line):
    try:
        entry = json.loads(line)
    except ValueError:
        # A mark can fall inside a line, and a killed server can leave half of one.
        return None
    target = entry.get("objectRef", {})
    # A stream is logged when it opens and again when it ends.
    if (entry["verb"] == "watch" or target.get("subresource") == "exec") and entry["stage"] != "ResponseStarted":
        return None
    return AuditEvent(
        user=entry.get("user", {}).get("username", ""),
        verb=entry["verb"],
        resource="/".join(filter(None, (target.get("resource"), target.get("subresource")))),
        api_version="/".join(filter(None, (target.get("apiGroup"), target.get("apiVersion")))),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        code=entry.get("responseStatus", {}).get("code", 0),
        uri=entry["requestURI"],
        time=entry["requestReceivedTimestamp"],
    )
