"""Names blocks after their nodes."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.params import Params
from pipeline.text import quoted
from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.layout import Block, Hosts
from stages.sink.slurm.names import MAX_LONG_NAME_LENGTH, safe_names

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

    def rename_leniently(self, blocks: Sequence[Block], cache: RenderCache) -> tuple[list[Block], list[str]]:
        """Each block takes the name that most of its nodes give, unless a fuller block has it.

        Also returns the nodes that do not give their block's name.
        """
        commonest, pattern = cache(BlockName._commonest_name), cache(BlockName._pattern)(self)
        found = [commonest(self, block.nodes, pattern) for block in blocks]
        positions: dict[str, int] = {}
        for position in sorted(range(len(blocks)), key=lambda at: len(found[at][1]) - len(blocks[at].nodes)):
            if name := found[position][0]:
                positions.setdefault(name, position)
        safe = safe_names({name: name for name in positions}, MAX_LONG_NAME_LENGTH)
        taken, renamed, others = set(safe.values()), [], list[str]()
        for position, (block, (name, odd)) in enumerate(zip(blocks, found, strict=True)):
            is_named = positions.get(name) == position
            others += odd if is_named else block.nodes
            renamed.append(replace(block, name=safe[name] if is_named else "" if block.name in taken else block.name))
        return renamed, others

    def _commonest_name(self, nodes: Hosts, pattern: Any) -> tuple[str, list[str]]:
        """And the nodes that give another, or none."""
        names = {
            node: self._filled((found.group(0), *found.groups()), pattern.groupindex)
            for node in nodes
            if (found := pattern.search(node))
        }
        name = next((name for name, _ in Counter(names.values()).most_common() if name), "")
        return name, [node for node in nodes if names.get(node) != name]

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
