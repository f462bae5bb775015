"""Writes formats/unicode_table.h from the Unicode data of the Python that runs this."""

import sys
import textwrap
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

CHARACTERS = [chr(code) for code in range(sys.maxunicode + 1)]


def decompositions() -> Iterator[list[int]]:
    for character in CHARACTERS:
        parts = unicodedata.decomposition(character).split()
        if parts and not parts[0].startswith("<"):
            yield [ord(character), *(int(part, 16) for part in parts)]


def runs(value_of: Callable[[str], int], step: int) -> list[list[int]]:
    """The first, last and value of each run of codes, `step` apart, with one value other than 0."""
    found: list[list[int]] = []
    for character in CHARACTERS:
        code, value = ord(character), value_of(character)
        if value and found and found[-1][1:] == [code - step, value]:
            found[-1][1] = code
        elif value:
            found.append([code, code, value])
    return found


def lower_case_offset(character: str) -> int:
    lower = character.casefold() if len(character.casefold()) == 1 else character.lower()
    is_plain = len(lower) == 1 and unicodedata.is_normalized("NFD", character)
    return ord(lower) - ord(character) if is_plain else 0


def table(comment: str, name: str, rows: list[list[int]]) -> str:
    text = " ".join("{" + ",".join(map(str, row)) + "}," for row in rows)
    lines = textwrap.fill(text, 100)
    return f"/// {comment}\ninline constexpr int32_t {name}[][3] = {{\n{lines}\n}};\n"


TABLES = [
    table("A code, and the one or two that it stands for.", "kDecompositions", [*decompositions()]),
    table("First, last, and combining class.", "kCombiningClasses", runs(unicodedata.combining, 1)),
    table(
        "First, last, and the distance to the small letter.",
        "kCapitals",
        runs(lambda each: 0 if lower_case_offset(each) == 1 else lower_case_offset(each), 1),
    ),
    table(
        "The same, where capitals and small letters alternate.",
        "kAlternatingCapitals",
        runs(lambda each: int(lower_case_offset(each) == 1), 2),
    ),
]
BODY = "\n".join(TABLES)
(Path(__file__).parents[2] / "formats" / "unicode_table.h").write_text(
    f"""// Written by scripts/lib/unicode_table.py, from Unicode {unicodedata.unidata_version}.
#pragma once

#include <cstdint>

namespace packrun::formats::unicode_table {{

// clang-format off
{BODY}// clang-format on

}}  // namespace packrun::formats::unicode_table
"""
)
