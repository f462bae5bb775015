"""Runs clang-tidy on C++ sources, a folder at a time. Usage: tidy.py JOBS FILE...

Most of its time goes on the headers, so the files of a folder that share their flags are checked
as one. If they do not compile that way, they are checked singly.
"""

import json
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

Flags = tuple[str, ...]


def flags_of(command: str) -> Flags:
    words = shlex.split(command)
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
    groups = groups_of([Path(name).resolve() for name in sys.argv[2:]])
    with ThreadPoolExecutor(int(sys.argv[1])) as pool:
        verdicts = [pool.submit(passes, number, *group) for number, group in enumerate(groups)]
    sys.exit(0 if all(verdict.result() for verdict in verdicts) else 1)


if __name__ == "__main__":
    main()
