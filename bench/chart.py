#!/usr/bin/env python3
"""Draw the figures that table.py wrote as an SVG bar chart, on standard output.

    chart.py table.json --given llama.cpp resident=83 draft=93 12GiB=51 > speed.svg

Of several tables, a later one's figure replaces an earlier one's.
"""

import argparse
import json
from html import escape
from pathlib import Path

from table import VERSION, Json, number

# An image cannot know its page's theme, so the background is clear and each colour shows on both white and black.
TEXT, COLOURS = "#747d87", ("#2f81f7", "#9199a1", "#d9822b", "#3fa45b", "#a371f7")
WIDTH, TOP, BAR, GAP, LETTER = 720, 40, 16, 14, 7  # Pixels. A letter's width is a generous average.

Groups = dict[str, dict[str, float]]  # For each label, each server's figure.


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{height}" rx="2" fill="{colour}"/>'


def draw(title: str, groups: Groups) -> str:
    servers = dict.fromkeys(server for bars in groups.values() for server in bars)
    colours = {server: COLOURS[index % len(COLOURS)] for index, server in enumerate(servers)}
    left = LETTER * max(map(len, groups)) + 12
    scale = (WIDTH - left - 56) / max(value for bars in groups.values() for value in bars.values())
    shapes, x, y = [text(0, 18, title, ' font-size="15" font-weight="bold"')], WIDTH, TOP
    for server, colour in reversed(colours.items()):
        x -= LETTER * len(server) + 32
        shapes += [box(x, 7, 12, 12, colour), text(x + 17, 18, server)]
    for label, bars in groups.items():
        shapes.append(text(left - 10, y + len(bars) * (BAR + 2) / 2 + 4, label, ' text-anchor="end"'))
        for server, value in bars.items():
            shapes.append(box(left, y, value * scale, BAR, colours[server]))
            shapes.append(text(left + value * scale + 6, y + BAR - 3, number(value)))
            y += BAR + 2
        y += GAP
    size = f'width="{WIDTH}" height="{y - GAP}" viewBox="0 0 {WIDTH} {y - GAP}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{TEXT}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style} role="img">'
    return "\n".join([opening, f"<title>{escape(title)}</title>", *shapes, "</svg>"])


def read_results(path: Path) -> list[Json]:
    table = json.loads(path.read_text())
    if not isinstance(table, dict) or table.get("version") != VERSION:
        raise ValueError(f"{path} is not a table of version {VERSION}")
    return list(table["results"])


def group(results: list[Json], rate: str, given: list[list[str]]) -> Groups:
    groups: Groups = {}
    labels: dict[str, str] = {}
    for result in results:
        if not result.get(rate):
            continue
        several = any(other["row"] == result["row"] and other["case"] != result["case"] for other in results)
        label = f"{result['title']}, {result['case']}" if several else result["title"]
        labels[f"{result['row']}/{result['case']}" if several else result["row"]] = label
        groups.setdefault(label, {})[result["server"]] = result[rate]
    if not groups:
        raise ValueError("there are no figures to draw")
    for server, *figures in given:
        for figure in figures:
            row, _, value = figure.partition("=")
            if row not in labels or not value.replace(".", "", 1).isdigit():
                raise ValueError(f"--given: expected ROW=FIGURE with one of {', '.join(labels)}, not {figure!r}")
            groups[labels[row]][server] = float(value)
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("tables", nargs="+", type=Path, metavar="TABLE")
    add("--rate", choices=("decode", "prompt"), default="decode")
    add("--rows", nargs="+", metavar="ROW", help="default: all")
    add("--given", nargs="+", action="append", default=[], metavar=("NAME", "ROW=FIGURE"), help="a server not raced")
    args = parser.parse_args()
    try:
        results = [result for path in args.tables for result in read_results(path)]
        chosen = [result for result in results if not args.rows or result["row"] in args.rows]
        print(draw(f"{args.rate.title()}, tokens a second", group(chosen, f"{args.rate}_tok_s", args.given)))
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
