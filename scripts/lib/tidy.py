"""Runs clang-tidy on C++ sources, a target at a time. Usage: tidy.py JOBS COMMIT FILE...

Most of its time goes on the headers, so the files of a target are checked as one. If they do not
compile that way, they are checked singly. Unless COMMIT is empty, a target is checked only if it
includes a file that has changed since.
"""

import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path("build").resolve()
BUNDLES = BUILD / "tidy"
OPTIONS = (
    "--quiet",
    f"--config-file={Path('.clang-tidy').resolve()}",
    "--checks=-bugprone-suspicious-include",
    "--extra-arg=-Wno-error",
    "--extra-arg=-Wno-unknown-warning-option",
)
# A change to one of these reaches every file.
SETTINGS = (".clang-tidy", "scripts/lint", __file__)

Flags = tuple[str, ...]


def flags_of(command: str) -> Flags:
    # The compiler's precompiled headers are of no use to clang-tidy.
    words = shlex.split(re.sub(r"-include \S*cmake_pch\.hxx", "", command))
    return tuple(words[1 : words.index("-o")])


def groups_of(files: list[Path]) -> list[tuple[Flags, list[Path]]]:
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    flags = {Path(entry["file"]): flags_of(entry["command"]) for entry in commands}
    unities = {path: path.read_text() for path in flags if path.name.startswith("unity_")}
    groups: dict[tuple[Flags, Path], set[Path]] = defaultdict(set)
    for file in files:
        including = (path for path, text in unities.items() if f'{file}"' in text)
        if source := file if file in flags else next(including, None):
            groups[flags[source], source.parent].add(source)
        else:  # such as the GPU path in a CPU build
            print(f"not in this build, so not checked: {file}", file=sys.stderr)
    return [(key[0], sorted(sources)) for key, sources in groups.items()]


def changed_since(commit: str) -> set[Path]:
    commands = (["diff", "--name-only", commit], ["ls-files", "--others", "--exclude-standard"])
    listings = (subprocess.check_output(["git", *words], text=True) for words in commands)
    return {Path(name).resolve() for listing in listings for name in listing.splitlines()}


def included_by(sources: list[Path]) -> set[Path]:
    """The sources, and all of the project's files that they include at any depth."""
    found, unread = set(sources), list(sources)
    while unread:
        file = unread.pop()
        for name in re.findall(r'^#include ["<](.+)[">]', file.read_text(), re.MULTILINE):
            for folder in (file.parent, Path.cwd(), Path.cwd() / "plugins/sdk/include"):
                if (header := folder / name).is_file() and header not in found:
                    found.add(header)
                    unread.append(header)
    return found


def tidy(source: Path, flags: Flags) -> subprocess.CompletedProcess[str]:
    command = ["clang-tidy", *OPTIONS, str(source), "--", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def passes(number: int, flags: Flags, sources: list[Path]) -> bool:
    bundle = BUNDLES / f"{number}.cpp"
    bundle.write_text("".join(f'#include "{source}"\n' for source in sources))
    results = [tidy(bundle, flags)]
    if "clang-diagnostic-error" in results[0].stdout:
        print(f"checking singly in {sources[0].parent}", file=sys.stderr, flush=True)
        results = [tidy(source, flags) for source in sources]
    failures = [result for result in results if result.returncode != 0]
    for failure in failures:
        print(failure.stdout or failure.stderr, end="", flush=True)
    return not failures


def main() -> None:
    BUNDLES.mkdir(exist_ok=True)
    groups = groups_of([Path(name).resolve() for name in sys.argv[3:]])
    if sys.argv[2]:
        changed = changed_since(sys.argv[2])
        if not changed & {Path(name).resolve() for name in SETTINGS}:
            groups = [group for group in groups if changed & included_by(group[1])]
    with ThreadPoolExecutor(int(sys.argv[1])) as pool:
        verdicts = [pool.submit(passes, number, *group) for number, group in enumerate(groups)]
    sys.exit(0 if all(verdict.result() for verdict in verdicts) else 1)


if __name__ == "__main__":
    main()
