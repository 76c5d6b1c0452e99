"""A bar chart, as SVG."""

from collections.abc import Mapping
from xml.sax.saxutils import escape

LABEL_WIDTH, BAR_WIDTH, LINE = 230, 420, 30
LONGEST_BAR = 10
"""A longer one is cut, or the others would be too short to compare."""


def bar_chart(title: str, ratios: Mapping[str, float], own: str) -> str:
    width, height = LABEL_WIDTH + BAR_WIDTH + 80, LINE * (len(ratios) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">',
        "<style>text { font: 14px sans-serif }</style>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="12" y="24" style="font-weight: bold">{escape(title)}</text>',
    ]
    for place, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda each: each[1])):
        top, length = LINE * place + 44, min(ratio, LONGEST_BAR) / LONGEST_BAR * BAR_WIDTH
        colour = "#1f6feb" if name.startswith(own) else "#9aa4af"
        parts += [
            f'<text x="{LABEL_WIDTH - 8}" y="{top + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + length + 6:.0f}" y="{top + 15}">{ratio:.1f}</text>',
        ]
        if ratio > LONGEST_BAR:
            parts.append(f'<path d="M{LABEL_WIDTH + length - 30:.0f} {top} l-8 20 h6 l8 -20 z" fill="white"/>')
    return "\n".join([*parts, "</svg>\n"])
