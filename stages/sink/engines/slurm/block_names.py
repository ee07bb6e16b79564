"""Names blocks after their nodes."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.reading.params import Params
from pipeline.text import quoted
from stages.sink.engines.slurm.layout import Block
from stages.sink.engines.slurm.names import MAX_LONG_NAME_LENGTH, safe_names

_REFERENCE = re.compile(r"\$(?:\$|\{(\w+)\}|(\w+))", re.ASCII)


class BlockName(Params, frozen=True):
    node_name_regexp: Annotated[str, Meta(min_length=1, max_length=1024)]
    format: Annotated[str, Meta(min_length=1, max_length=256)]

    def __post_init__(self) -> None:
        self._pattern()

    def _pattern(self) -> Any:
        import re2

        options = re2.Options()
        options.log_errors = False
        try:
            return re2.compile(self.node_name_regexp, options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
            raise InputError(f"nodeNameRegexp does not compile: {quoted(cause)}") from error

    def rename(self, blocks: Sequence[Block]) -> list[Block]:
        """Empty blocks keep their names."""
        pattern = self._pattern()
        wanted = [self._name_of(block, pattern) if block.nodes else "" for block in blocks]
        names = safe_names({name: name for name in wanted if name}, MAX_LONG_NAME_LENGTH)
        return [replace(block, name=names[name]) if name else block for block, name in zip(blocks, wanted, strict=True)]

    def _name_of(self, block: Block, pattern: Any) -> str:
        by_groups: dict[tuple[str | None, ...], str] = {}
        for node in sorted(block.nodes):
            if not (found := pattern.search(node)):
                raise InputError(f"blockName: nodeNameRegexp does not match node {node} of {quoted(block.group)}")
            by_groups.setdefault((found.group(0), *found.groups()), node)
        by_name = {self._filled(groups, pattern.groupindex): node for groups, node in by_groups.items()}
        if "" in by_name:
            raise InputError(f"blockName: format gives node {by_name['']} an empty name; check its ${{references}}")
        if len(by_name) > 1:
            both = " and ".join(f"{node} gives {quoted(name)}" for name, node in list(by_name.items())[:2])
            raise InputError(f"blockName: the nodes of {quoted(block.group)} must give one name, but {both}")
        return next(iter(by_name))

    def _filled(self, groups: Sequence[str | None], named: dict[str, int]) -> str:
        def value(reference: re.Match[str]) -> str:
            if not (key := reference[1] or reference[2]):
                return "$"
            index = int(key) if key.isdigit() else named.get(key, len(groups))
            return (groups[index] or "") if index < len(groups) else ""

        return _REFERENCE.sub(value, self.format)
