"""Edits what a 64-bit ELF file asks of the dynamic loader, without moving any of its parts."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SHT_DYNAMIC, _SHT_DYNSYM, _SHT_VERNEED, _SHT_VERSYM = 6, 11, 0x6FFFFFFE, 0x6FFFFFFF
_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH, _DT_VERNEEDNUM = 1, 14, 15, 29, 0x6FFFFFFF
_STB_WEAK = 2
_ANY_VERSION = 1

_SECTION = struct.Struct("<4xI16xQQI20x")
_ENTRY = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<IBxH16x")
_NEEDED_FILE = struct.Struct("<HHIII")
_NEEDED_VERSION = struct.Struct("<12sI")


class _Section(NamedTuple):
    kind: int
    start: int
    size: int
    link: int
    header: int


class _Need(NamedTuple):
    """The versions of symbols that are wanted of one library."""

    name: int
    versions: list[bytes]


class Elf:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes = bytearray(path.read_bytes())
        if not self._bytes.startswith(b"\x7fELF\x02\x01"):
            raise ValueError(f"{path} is not a 64-bit, little-endian ELF file")
        first, size, count = struct.unpack_from("<Q10xHH", self._bytes, 0x28)
        sections = [
            _Section._make((*_SECTION.unpack_from(self._bytes, at), at))
            for at in range(first, first + count * size, size)
        ]
        self._sections = {section.kind: section for section in sections}
        dynamic = self._sections[_SHT_DYNAMIC]
        self._strings = sections[dynamic.link].start
        self._entries: list[tuple[int, int]] = list(
            _ENTRY.iter_unpack(self._bytes[dynamic.start : dynamic.start + dynamic.size])
        )

    def save(self, path: Path) -> None:
        dynamic = self._sections[_SHT_DYNAMIC]
        entries = b"".join(_ENTRY.pack(*entry) for entry in self._entries)
        self._put(dynamic.start, entries.ljust(dynamic.size, b"\0"))
        path.write_bytes(self._bytes)

    def needed(self) -> list[str]:
        return [self._text(at) for at in self._values(_DT_NEEDED)]

    def search_path(self) -> list[str]:
        texts = map(self._text, self._values(_DT_RPATH, _DT_RUNPATH))
        return [folder for text in texts for folder in text.split(":") if folder]

    def set_search_path(self, folders: list[str], *, is_binding: bool) -> None:
        """A binding one comes before LD_LIBRARY_PATH, and holds for the libraries' needs too."""
        text = ":".join(folders).encode()
        places = self._values(_DT_RPATH, _DT_RUNPATH)
        if not places or len(text) > len(self._text(places[0]).encode()):
            raise ValueError(f"{self._path} has no room for the search path {text.decode()}")
        # The end of the old text stays, since the linker may have made it a symbol's name too.
        self._put(self._strings + places[0], text + b"\0")
        others = [entry for entry in self._entries if entry[0] not in (_DT_RPATH, _DT_RUNPATH)]
        self._entries = [(_DT_RPATH if is_binding else _DT_RUNPATH, places[0]), *others]

    def rename(self, names: dict[str, str]) -> None:
        """Of itself and the libraries that it needs. A new name is as long as the old one."""
        for at in self._values(_DT_NEEDED, _DT_SONAME) + [need.name for need in self._needs()]:
            if new := names.get(self._text(at)):
                assert len(new) == len(self._text(at))
                self._put(self._strings + at, new.encode())

    def do_without(self, name: str, library: "Elf") -> None:
        """Stops loading that library, none of whose functions may then be called."""
        theirs = {symbol for _, symbol, _, is_defined in library._symbols() if is_defined}
        symbols, versions = self._sections[_SHT_DYNSYM], self._sections[_SHT_VERSYM]
        for index, symbol, info, is_defined in self._symbols():
            if symbol in theirs and not is_defined:
                self._bytes[symbols.start + index * _SYMBOL.size + 4] = _STB_WEAK << 4 | info & 15
                struct.pack_into("<H", self._bytes, versions.start + 2 * index, _ANY_VERSION)
        self._set_needs([need for need in self._needs() if self._text(need.name) != name])
        self._entries = [
            (tag, at) for tag, at in self._entries if tag != _DT_NEEDED or self._text(at) != name
        ]

    def _put(self, at: int, data: bytes) -> None:
        self._bytes[at : at + len(data)] = data

    def _text(self, at: int) -> str:
        start = self._strings + at
        return self._bytes[start : self._bytes.index(0, start)].decode()

    def _values(self, *tags: int) -> list[int]:
        return [value for tag, value in self._entries if tag in tags]

    def _symbols(self) -> Iterator[tuple[int, str, int, bool]]:
        table = self._sections[_SHT_DYNSYM]
        rows = _SYMBOL.iter_unpack(self._bytes[table.start : table.start + table.size])
        for index, (name, info, section) in enumerate(rows):
            yield index, self._text(name), info, section != 0

    def _needs(self) -> list[_Need]:
        needs = []
        at = self._sections[_SHT_VERNEED].start if _SHT_VERNEED in self._sections else 0
        for _ in range(sum(self._values(_DT_VERNEEDNUM))):
            _, count, name, to_version, to_next = _NEEDED_FILE.unpack_from(self._bytes, at)
            needs.append(_Need(name, []))
            for _ in range(count):
                version, step = _NEEDED_VERSION.unpack_from(self._bytes, at + to_version)
                needs[-1].versions.append(version)
                to_version += step
            at += to_next
        return needs

    def _set_needs(self, needs: list[_Need]) -> None:
        data = b""
        for need in needs:
            steps = [_NEEDED_VERSION.size] * (len(need.versions) - 1) + [0]
            versions = b"".join(map(_NEEDED_VERSION.pack, need.versions, steps))
            to_next = 0 if need is needs[-1] else _NEEDED_FILE.size + len(versions)
            data += _NEEDED_FILE.pack(1, len(steps), need.name, _NEEDED_FILE.size, to_next)
            data += versions
        section = self._sections[_SHT_VERNEED]
        self._put(section.start, data)
        struct.pack_into("<I", self._bytes, section.header + 44, len(needs))  # sh_info
        self._entries = [
            (tag, len(needs) if tag == _DT_VERNEEDNUM else value) for tag, value in self._entries
        ]
