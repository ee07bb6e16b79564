"""Provider `aws-file`: saved output of `aws ec2 describe-instance-topology`."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.documents import load_json
from pipeline.formats.encoding import decode_text
from pipeline.model.findings import Fabric, Findings
from pipeline.model.inventory import Identity, Inventory
from pipeline.model.problems import Problem
from stages.discovery.providers.clouds.aws import AwsProvider, record_of
from stages.discovery.providers.files.base import FileProvider, PathParams
from stages.discovery.providers.records import findings_of, first_of_each

_AGAIN = "save all of the output of aws ec2 describe-instance-topology --output json"


class AwsFileProvider(FileProvider[PathParams]):
    def findings(self, data: bytes, inventory: Inventory | None) -> Findings:
        name, reply = self.file.name, self._reply(data)
        listed = [record_of(item if isinstance(item, dict) else {}) for item in reply["Instances"]]
        by_instance = first_of_each(record for record in listed if record.instance)
        # The file has no host names, so a node is named by its instance unless `nodes` says otherwise.
        inventory = inventory or Inventory.of({instance: Identity(instance) for instance in sorted(by_instance)})
        members = inventory.members
        records = {node: by_instance[one.instance] for node, one in members.items() if one.instance in by_instance}
        found = findings_of(members, records, trim_tiers=0, advice=AwsProvider.advice, has_domains=True, numbered=False)
        assert isinstance(found.fabric, Fabric)
        nameless = [
            Problem("bad-record", f"{name}: Instances[{index}] has no InstanceId, and is left out", severity="note")
            for index, record in enumerate(listed)
            if not record.instance
        ]
        gap = f"{name} is only the first page, since it has a NextToken; {_AGAIN}" if reply.get("NextToken") else ""
        return Findings(replace(found.fabric, partial=gap, problems=nameless[:20]), found.domains, inventory)

    def _reply(self, data: bytes) -> Mapping[str, Any]:
        name = self.file.name
        text = decode_text(data, name)
        try:
            # A person may have noted the command above its output, or something below.
            reply = load_json(text[max(text.find("{"), 0) : text.rfind("}") + 1 or None])
        except InputError as error:
            raise InputError(f"{name} is not whole JSON: {error}; {_AGAIN}") from error
        if not isinstance(reply, dict) or not isinstance(reply.get("Instances"), list):
            raise InputError(f"{name} has no list Instances; {_AGAIN}")
        if not reply["Instances"]:
            raise InputError(f"{name} lists no instance; {AwsProvider.advice}")
        return reply
