"""The fabric as Graphviz source, and as an SVG that needs no Graphviz."""

from collections.abc import Iterator, Sequence
from html import escape
from textwrap import wrap

from pipeline.text import counted, one_line
from topocast.reports.fabric_text import by_reason
from topocast.reports.outline import Branch, by_domain, host_list, naturally, outline, summary
from topocast.reports.snapshot import SnapshotDocument

_COLOURS = "#3b82c4 #e08a2e #3aa57c #9a6fd0 #c9a921 #2aa6b8 #d56fa4 #7d9a35 #6577dd #a9744f".split()  # noqa: SIM905
_NO_DOMAIN = "#8793a3"
_NO_SWITCH = "on no known switch"
_MARGIN, _ROW, _CELL, _PER_ROW, _GAP = 24, 28, 14, 36, 36
# Text cannot be measured without a renderer, so the font is one whose letters all have this width.
_LETTER = 7.3
_LONGEST_LABEL, _LONGEST_LINE = 56, 150


def _colours(document: SnapshotDocument) -> dict[str | None, str]:
    ordered = sorted(document.domains, key=naturally)
    return {domain: _COLOURS[number % len(_COLOURS)] for number, domain in enumerate(ordered)}


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def _unplaced_lines(document: SnapshotDocument) -> Iterator[str]:
    for reason, names in by_reason(document).items():
        yield one_line(reason)
        for start in range(0, len(names), 4):
            yield "    " + one_line(", ".join(names[start : start + 4]))


def _dot_text(*lines: str) -> str:
    # Graphviz reads backslashes and HTML entities inside quotes.
    safe = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines if line)
    return '"' + "\\n".join(safe) + '"'


def dot_lines(document: SnapshotDocument) -> Iterator[str]:
    """The hosts of one leaf and domain share a box, which keeps a large fabric within what Graphviz can lay out."""
    root, colours = outline(document), _colours(document)
    branches = [root, *root.descendants()]
    ids = {id(branch): f"s{number}" for number, branch in enumerate(branches)}
    yield "digraph fabric {"
    yield f"  graph [rankdir=LR, labelloc=t, fontname=Helvetica, label={_dot_text(summary(document))}];"
    yield '  node [shape=box, style="rounded,filled", fillcolor="#eef1f5", fontname=Helvetica];'
    yield "  edge [dir=none];"
    for branch in branches:
        own = ids[id(branch)]
        if branch is not root:
            name, note = branch.name, branch.note
            yield f"  {own} [label={_dot_text(_cut(name, 300), _cut(note, 300), counted(branch.total, 'node'))}];"
            yield from (f"  {own} -> {ids[id(child)]};" for child in branch.children())
        for number, (domain, hosts) in enumerate(by_domain(document, branch.hosts).items()):
            label = _dot_text(_cut(host_list(hosts), 2 * _LONGEST_LINE), _cut(one_line(domain or ""), 300))
            yield f'  {own}_{number} [label={label}, fillcolor="{colours.get(domain, _NO_DOMAIN)}66"];'
            if branch is not root:
                yield f"  {own} -> {own}_{number};"
    for number, (reason, names) in enumerate(by_reason(document).items()):
        label = _dot_text(f"unplaced: {_cut(host_list(names), 2 * _LONGEST_LINE)}", _cut(one_line(reason), 300))
        yield f'  u{number} [label={label}, style="rounded,dashed"];'
    yield "}"


def _xml(text: str) -> str:
    return escape(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")


class _Drawing:
    """A tree that grows to the right, with a row of squares for each leaf's nodes."""

    def __init__(self, document: SnapshotDocument) -> None:
        self._document, self._colours, self._root = document, _colours(document), outline(document)
        self._parts: list[str] = []
        self._y = _MARGIN
        self._width = 0.0
        # Where each tier's boxes start. The nodes start at the last.
        self._columns = [float(_MARGIN)]
        tier = self._root.children()
        while tier:
            widest = max(len(self._label(branch)) for branch in tier)
            self._columns.append(self._columns[-1] + round(widest * _LETTER) + 16 + _GAP)
            tier = [child for branch in tier for child in branch.below.values()]

    def lines(self) -> list[str]:
        document = self._document
        self._line(summary(document), "h")
        if document.discovery.error:
            self._line(one_line(f"Discovery is {document.discovery.state}: {document.discovery.error}"))
        self._y += 10
        for top in self._root.children():
            self._branch(top, 0)
        if self._root.hosts:
            self._line(_NO_SWITCH, "n")
            for hosts in by_domain(document, self._root.hosts).values():
                self._hosts(hosts)
        self._section("Unplaced nodes", [*_unplaced_lines(document)])
        self._section("Problems", [one_line(problem.message) for problem in document.problems])
        width, height = round(self._width) + _MARGIN, self._y + _MARGIN
        return [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}">',
            "<style>text{font:12px monospace;fill:#1c2430;white-space:pre}.h{font-weight:bold}.n{fill:#5b6776}"
            "path{fill:none;stroke:#aab4c0}.s{fill:#eef1f5;stroke:#aab4c0}</style>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *self._parts,
            "</svg>",
        ]

    def _label(self, branch: Branch) -> str:
        name = f"{branch.name}: {branch.note}" if branch.note else branch.name
        return f"{_cut(name, _LONGEST_LABEL)} ({branch.total:,})"

    def _text(self, x: float, middle: float, text: str, style: str = "", title: str = "") -> None:
        tip = f"<title>{_xml(title)}</title>" if title and title != text else ""
        self._parts.append(f'<text x="{x:.0f}" y="{middle + 4:.0f}" class="{style}">{_xml(text)}{tip}</text>')
        self._width = max(self._width, x + len(text) * _LETTER)

    def _line(self, text: str, style: str = "") -> None:
        for part in wrap(text, _LONGEST_LINE, subsequent_indent="    ", break_on_hyphens=False):
            self._text(_MARGIN, self._y + 9, part, style)
            self._y += 18

    def _section(self, title: str, lines: Sequence[str]) -> None:
        if lines:
            self._y += 16
            self._line(title, "h")
            for line in lines:
                self._line(line)

    def _branch(self, branch: Branch, tier: int) -> float:
        """Draw it, and return the height of its middle."""
        left, right = self._columns[tier], self._columns[tier + 1] - _GAP
        ends = [(self._columns[tier + 1], self._branch(child, tier + 1)) for child in branch.children()]
        if branch.hosts:
            ends.append((self._columns[-1] - 4, self._hosts(branch.hosts)))
        middle = (ends[0][1] + ends[-1][1]) // 2
        wires = "".join(f"M{right:.0f} {middle:.0f}h{_GAP // 2}V{y:.0f}H{x:.0f}" for x, y in ends)
        self._parts.append(f'<path d="{wires}"/>')
        self._parts.append(
            f'<rect class="s" x="{left:.0f}" y="{middle - 10:.0f}" width="{right - left:.0f}" height="20" rx="4"/>'
        )
        self._text(left + 8, middle, self._label(branch), title=f"{branch.name} {branch.note}".rstrip())
        return middle

    def _hosts(self, hosts: Sequence[str]) -> float:
        nodes, left, middle = self._document.nodes, self._columns[-1], self._y + _ROW // 2
        for number, host in enumerate(sorted(hosts, key=naturally)):
            row, column = divmod(number, _PER_ROW)
            domain = nodes[host].domain
            self._parts.append(
                f'<rect x="{left + column * _CELL:.0f}" y="{middle - 6 + row * _CELL}" width="12" height="12" rx="2" '
                f'fill="{self._colours.get(domain, _NO_DOMAIN)}">'
                f"<title>{_xml(one_line(f'{host}, domain {domain}' if domain else host))}</title></rect>"
            )
        domains = {domain for host in hosts if (domain := nodes[host].domain)}
        about = counted(len(domains), "domain") if len(domains) > 1 else one_line("".join(domains))
        caption = f"{_cut(host_list(hosts), 2 * _LONGEST_LABEL)}  {_cut(about, _LONGEST_LABEL)}".rstrip()
        self._text(left + min(len(hosts), _PER_ROW) * _CELL + 8, middle, caption, "n")
        self._y += _ROW + (len(hosts) - 1) // _PER_ROW * _CELL
        return middle


def svg_lines(document: SnapshotDocument) -> list[str]:
    # Character references keep the file right whatever the terminal's encoding is.
    return [line.encode("ascii", "xmlcharrefreplace").decode() for line in _Drawing(document).lines()]
