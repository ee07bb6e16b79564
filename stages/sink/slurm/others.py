"""Keeps what others have put in a topology.yaml: their topologies, and which one is the default."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pipeline.formats.slurm_topology import Section
from stages.sink.slurm.inputs import Site
from stages.sink.slurm.layout import Entry
from stages.sink.slurm.params import FLAT, LayoutParams


def with_others(own: Sequence[Entry], params: LayoutParams, site: Site) -> tuple[Sequence[Entry], str]:
    """All entries of the file, and the name of the one that somebody else made the default."""
    found = {section.name: section for section in site.file.sections if site.file.is_yaml}
    entries = {entry.name: entry for entry in own}
    for name, section in found.items():
        if name not in entries and _stays(section, site):
            entries[name] = Entry(name, None, section.cluster_default, section)
        elif name in entries and section.flat and section.text and params.topologies[name].plugin == FLAT:
            # A flat topology may have keys that no parameter sets.
            entries[name] = replace(entries[name], kept=section)
    if _replaces_file(site) and len(entries) == len(own):
        return own, ""
    chosen = next((entry.name for entry in own if entry.cluster_default), "")
    adopted = _adopted_default(found, chosen, site)
    # With none marked, the first is the default.
    first = next(iter(found), "")
    order = sorted(entries, key=lambda name: (name != first, name))
    return [replace(entries[name], cluster_default=name == (chosen or adopted)) for name in order], adopted


def _replaces_file(site: Site) -> bool:
    return site.file.is_generated and not site.unattended


def _stays(section: Section, site: Site) -> bool:
    """slurmctld stops if a partition names a topology that is missing."""
    # A request with no memory knows an earlier request's topologies by their spelling.
    was_own = section.name in site.written or (_replaces_file(site) and not site.written and not section.text)
    return not was_own or section.name in site.named_topologies


def _adopted_default(found: Mapping[str, Section], chosen: str, site: Site) -> str:
    marked = [name for name, one in found.items() if one.cluster_default and name not in site.written]
    # In our own file, the one that the sink names is so by the sink's choice.
    others = [name for name in marked if not (site.file.is_ours and name == chosen)]
    # Unless the sink's choice hides it, another's topology that has lost its mark was meant to.
    is_standing = site.adopted_default in site.written or any(
        found[name].cluster_default for name in found if name in site.written
    )
    return others[0] if others else site.adopted_default if is_standing else ""
