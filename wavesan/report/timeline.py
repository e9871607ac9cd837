"""Draws a finding as SVG: two waves' timelines with the edge that they lack, and the elements touched."""

from html import escape

from engines.findings import Access, Elements, Finding, FindingKind, Missing
from wavesan.report import wording

_WIDTH, _HEIGHT = 880, 210
_UPPER, _LOWER = 60, 160
_EARLY, _MIDDLE, _LATE = 170, 440, 710
_MARGIN = 20
_LONGEST_LABEL = 44
_MOST_CELLS = 64  # of an array whose elements are drawn one by one
_MOST_NUMBERED = 32
_TOUCH_NOTHING = ("use", "allocated")

# Where each edge belongs: on the first wave after its access, or on the second before its own.
_ON_FIRST = (Missing.WAIT, Missing.RELEASE)
_ON_SECOND = (Missing.ACQUIRE,)
_UNORDERED = (Missing.ATOMICITY, Missing.ORDERING, None)  # their fix puts neither access first


def timeline(finding: Finding) -> tuple[str, str]:
    """A caption and a schematic, which shows order and not time. Empty but for a race of two parties."""
    if finding.kind is not FindingKind.RACE or len(finding.accesses) < 2:
        return "", ""
    first, second = wording.in_fix_order(finding)[:2]
    if first.wave is not None and (first.workgroup, first.wave) == (second.workgroup, second.wave):
        return "", ""
    if finding.missing in _UNORDERED:
        caption, places, edge = "Nothing keeps these two accesses apart.", (_MIDDLE, _MIDDLE), _clash(finding)
    else:
        caption, places = "The fix gives the accesses this order, from left to right.", (_EARLY, _LATE)
        edge = _edge(finding, first.workgroup == second.workgroup)
    shapes = [*_lane(finding, first, _UPPER, places[0]), *_lane(finding, second, _LOWER, places[1]), *edge]
    return caption, _svg(_HEIGHT, wording.summary(finding), shapes)


def _svg(height: int, label: str, shapes: list[str]) -> str:
    label = escape(wording.printable(label))
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{label}">{"".join(shapes)}</svg>'


def element_strip(finding: Finding) -> str:
    """The array as a bar, with the finding's elements marked and its accesses pointing at them."""
    elements = finding.bytes.elements if finding.bytes else None
    if elements is None or not elements.count:
        return ""
    low, high = min(elements.first, 0), max(elements.last + 1, elements.count)

    def x(index: int) -> float:
        return round(_MARGIN + (_WIDTH - 2 * _MARGIN) * (index - low) / (high - low), 1)

    def bar(style: str, start: int, stop: int) -> str:
        width = max(x(stop) - x(start), 3)
        return f'<rect class="{style}" x="{x(start)}" y="36" width="{width:.1f}" height="22"/>'

    cells = range(1, elements.count if high - low <= _MOST_CELLS else 0)
    middle = int(x(elements.first) + x(elements.last + 1)) // 2
    anchor = "start" if middle < _MIDDLE else "end"
    shapes = [
        bar("array", 0, elements.count),
        bar("touched", elements.first, elements.last + 1),
        *(f'<path class="lane" d="M{x(index)} 36v22"/>' for index in cells),
    ]
    if high - low <= _MOST_NUMBERED:
        shapes += [
            _text(int(x(at) + x(at + 1)) // 2, 52, str(at), style=_shade(elements, at))
            for at in range(low, high)
        ]
    touching = (each for each in wording.in_fix_order(finding) if each.action not in _TOUCH_NOTHING)
    for access, y, tick in zip(touching, (16, 88), (22, 60), strict=False):
        who = wording.who(access, finding.launch)
        shapes.append(f'<path class="lane" d="M{middle} {tick}v12"/>')
        shapes.append(
            _text(middle, y, f"{access.action} by {who}" if who else access.action, anchor, whole=True)
        )
    return _svg(96, wording.memory(finding), shapes)


def _shade(elements: Elements, index: int) -> str:
    return "inverse" if elements.first <= index <= elements.last else "quiet"


def _lane(finding: Finding, access: Access, y: int, x: int) -> list[str]:
    # Each wave's name goes at the end of its line that its access leaves free.
    name_x, anchor = (_WIDTH - 20, "end") if x < _MIDDLE else (20, "start")
    outward = (-1 if y == _UPPER else 1) * (-1 if x == _MIDDLE else 1)
    return [
        f'<path class="lane" d="M20 {y}H{_WIDTH - 20}m-8 -5l8 5l-8 5"/>',
        _text(
            name_x,
            y + 4 + 18 * outward,
            wording.who(access, finding.launch),
            anchor,
            "quiet",
        ),
        f'<circle class="access" cx="{x}" cy="{y}" r="7"/>',
        _text(
            x, y - 36 if y == _UPPER else y + 24, f"{access.action} {wording.location(access).split('/')[-1]}"
        ),
        _text(
            x,
            y - 18 if y == _UPPER else y + 42,
            access.kernel if access.stream else access.instruction,
            style="code",
        ),
    ]


def _clash(finding: Finding) -> list[str]:
    label = "not atomic" if finding.missing is Missing.ATOMICITY else "in either order"
    return [
        f'<path class="missing" d="M{_MIDDLE} {_UPPER + 10}V{_LOWER - 10}"/>',
        _text(_MIDDLE + 12, (_UPPER + _LOWER) // 2 + 4, label, "start", "alarm"),
    ]


def _edge(finding: Finding, in_one_workgroup: bool) -> list[str]:
    label = f"missing {str(finding.missing).replace('-', ' ')}"
    between = (_UPPER + _LOWER) // 2 + 4
    if finding.missing is Missing.BARRIER and in_one_workgroup:
        return [
            f'<path class="missing" d="M{_MIDDLE} {_UPPER - 16}V{_LOWER + 16}"/>',
            _text(_MIDDLE + 12, between, label, "start", "alarm"),
        ]
    start = _EARLY + 170 if finding.missing in _ON_FIRST else _EARLY
    end = _LATE - 170 if finding.missing in _ON_SECOND else _LATE
    shapes = [f'<path class="missing" d="M{start} {_UPPER + 8}L{end} {_LOWER - 8}"/>']
    if finding.missing is Missing.WAIT:
        shapes.append(f'<path class="pending" d="M{_EARLY} {_UPPER}H{_LATE}"/>')
        shapes.append(_text(_MIDDLE + 80, _UPPER - 12, "may still be in flight", style="quiet"))
    if finding.missing in _ON_FIRST + _ON_SECOND:
        x, y = (start, _UPPER) if finding.missing in _ON_FIRST else (end, _LOWER)
        shapes.append(f'<circle class="missing" cx="{x}" cy="{y}" r="8"/>')
    return [*shapes, _text((start + end) // 2 + 24, between - 10, label, "start", "alarm")]


def _text(x: int, y: int, words: str, anchor: str = "middle", style: str = "", *, whole: bool = False) -> str:
    words = wording.printable(words)
    if len(words) > _LONGEST_LABEL and not whole:
        words = words[: _LONGEST_LABEL - 1] + "…"
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" class="{style}">{escape(words)}</text>'
