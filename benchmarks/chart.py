"""Draws packrun beside its peers as an SVG bar chart."""

from html import escape

from contenders import Timing
from report import Report, counting
from workloads import WORKLOADS

WIDTH = 760
MARGIN = 16
BARS_LEFT = 270
LONGEST_BAR = 380
ROW = 20
OURS, THEIRS = "#1f6feb", "#8c959f"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words.replace("`", ""))}</text>'


def bar(y: int, timing: Timing, least_seconds: float, colour: str) -> list[str]:
    length = max(1, LONGEST_BAR * least_seconds / timing.seconds)
    seconds = f"{timing.seconds:,.{0 if timing.seconds >= 100 else 1}f} s"
    return [
        text(BARS_LEFT - 8, y, timing.contender, 'text-anchor="end"'),
        f'<rect x="{BARS_LEFT}" y="{y - 12}" width="{length:.1f}" height="15" fill="{colour}"/>',
        text(BARS_LEFT + length + 6, y, seconds + ", scaled" * timing.is_scaled),
    ]


def chart(report: Report) -> str:
    title = "Speed over the whole process: a longer bar is faster"
    y = MARGIN + ROW // 2
    shapes = [text(MARGIN, y, title, 'font-size="15" font-weight="bold"')]
    for name, workload in WORKLOADS.items():
        rows = counting(report.rows(name)) if workload.peers and name in report.timings else {}
        shown = {key: rows[key] for key in ("pack", "unfused", *workload.peers) if key in rows}
        if not shown:
            continue
        y += ROW * 3 // 2
        shapes.append(text(MARGIN, y, name, 'font-weight="bold"'))
        machine = report.machines[workload.device]
        shapes.append(text(BARS_LEFT, y, machine, 'font-size="11" fill="#57606a"'))
        least_seconds = min(timing.seconds for timing in shown.values())
        for key, timing in shown.items():
            y += ROW
            shapes += bar(y, timing, least_seconds, THEIRS if key in workload.peers else OURS)
    height = y + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
            f' viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" role="img">',
            f"<title>{title}</title>",
            f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
