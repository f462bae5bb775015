"""What all commands have in common: help, the reference, usage errors, colour and completion."""

import re
import shlex
import shutil

import pytest
from harness import SOURCE_DIR
from terminal import on_terminal

SAMPLE = SOURCE_DIR / "tests" / "compatibility" / "record_v1"
ESCAPE = "\x1b["


@pytest.fixture
def helps(packrun):
    listing = packrun("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = re.findall(r"^  ([a-z-]+) ", listing, re.MULTILINE)
    assert {"run", "results", "completion"} < set(names)
    return {name: packrun(name, "--help").stdout for name in names}


def test_the_reference_has_every_command_and_option(helps):
    page = (SOURCE_DIR / "docs/reference/commands.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([a-z-]+).*?` \| (.*?) \|(.*)\|$", page, re.MULTILINE)
    written = {name: (purpose, options.strip(" `").split()) for name, purpose, options in rows}
    assert written == {
        name: (text.splitlines()[0], re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE))
        for name, text in helps.items()
    }, "scripts/command-reference brings the page up to date"


def test_every_command_has_examples_that_use_its_own_options(packrun, helps):
    for name, text in helps.items():
        description, examples = text.split("Examples:\n")
        lines = re.findall(r"^  packrun (.*)", examples, re.MULTILINE)
        assert lines, name
        known = set(re.findall(r"^  (--[a-z-]+)", description, re.MULTILINE))
        for line in lines:
            assert {word for word in shlex.split(line) if word.startswith("--")} <= known, line
        assert packrun("help", name).stdout == text


def test_the_version_is_the_projects(packrun):
    project = (SOURCE_DIR / "CMakeLists.txt").read_text(encoding="utf-8")
    [version] = re.findall(r"project\(\s*packrun\s+VERSION (\S+)", project)
    assert packrun("--version").stdout == f"packrun {version}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage: packrun COMMAND"),
        (["reslts"], "did you mean 'results'?"),
        (["results"], "PATH... is missing"),
        (["results", SAMPLE, "--bset", "x"], "did you mean --best?"),
        (["results", SAMPLE, "--top", "0"], "--top takes a whole number from 1"),
        (["results", SAMPLE, "--top"], "--top"),
        (["results", SAMPLE, "--best", "a", "--best", "b"], "--best"),
        (["results", SAMPLE, "--json=yes"], "--json takes no value"),
        (["merge", SAMPLE], "--output FILE is missing"),
        (["completion", "csh"], "expected bash|zsh|fish, not 'csh'"),
        (["completion", "bash", "zsh"], "'zsh' is one argument too many"),
    ],
)
def test_a_wrong_command_line_is_explained(packrun, arguments, message):
    refusal = packrun(*arguments, status=2)
    assert message in refusal.stderr
    assert "Usage:" in refusal.stderr or arguments == ["reslts"]
    assert refusal.stdout == ""


@pytest.mark.parametrize("arguments", [["--help"], ["results", SAMPLE]])
def test_colour_is_for_terminals_that_want_it(packrun, arguments):
    def shown(**variables):
        env = packrun.env | {"TERM": "xterm", "NO_COLOR": ""} | variables
        return on_terminal([packrun.program, *arguments], cwd=packrun.folder, env=env, columns=200)

    plain = packrun(*arguments).stdout
    assert ESCAPE not in plain
    assert shown(NO_COLOR="1") == plain
    assert shown(TERM="dumb") == plain
    assert ESCAPE in shown()
    assert re.sub(r"\x1b\[\d+m", "", shown()) == plain


@pytest.mark.parametrize("columns", [50, 80])
def test_the_table_fits_the_terminal(packrun, columns):
    command = [packrun.program, "results", SAMPLE]
    env = packrun.env | {"NO_COLOR": "1"}
    shown = on_terminal(command, cwd=packrun.folder, env=env, columns=columns)
    assert max(map(len, packrun("results", SAMPLE).stdout.splitlines())) > columns
    assert max(map(len, shown.splitlines())) <= columns
    assert "0.2500" in shown


# What is typed, and the arguments that the command then gets.
COMPLETIONS = {
    "resu\t": "results",
    "--vers\t": "--version",
    "results --gr\t": "results --group-by",
    "results --format ma\t": "results --format markdown",
    "results --format=ma\t": "results --format=markdown",
    "results --top stu\t": "results --top stu",
    "results a b --top 3 stu\t": "results a b --top 3 study.yaml",
    "run stu\t": "run study.yaml",
    "run --policy fixed:2 stu\t": "run --policy fixed:2 study.yaml",
    "run --policy ex\t": "run --policy exclusive",
    "run study.yaml stu\t": "run study.yaml stu",
    "run study.yaml --output my\t": "run study.yaml --output my runs",
    "explain my\t": "explain my runs",
    "merge --output stu\t": "merge --output study.yaml",
    "completion f\t": "completion fish",
    "new-plugin d\t": "new-plugin dataset",
}
RECORDER = 'packrun() { echo "$*" >>typed; }'
SHELLS = {
    "bash": (["--norc", "-i"], f"source ./completion; {RECORDER}"),
    "zsh": (["-f", "-i"], f"autoload compinit; compinit -u -D; source ./completion; {RECORDER}"),
    "fish": (
        ["--no-config", "-i"],
        "source ./completion; function packrun; echo $argv >>typed; end",
    ),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_the_tab_key_completes_in_a_real_shell(packrun, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    folder = packrun.folder
    (folder / "completion").write_text(packrun("completion", shell).stdout)
    (folder / "study.yaml").touch()
    (folder / "my runs").mkdir()
    (folder / "my notes").touch()
    options, start = SHELLS[shell]
    lines = [start, *(f"packrun {typed}" for typed in COMPLETIONS), "exit"]
    env = {"PATH": packrun.env["PATH"], "HOME": str(folder), "TERM": "xterm"}
    on_terminal([shell, *options], cwd=folder, env=env, typed="\n".join(lines) + "\n")
    completed = [line.rstrip("/") for line in (folder / "typed").read_text().splitlines()]
    assert dict(zip(COMPLETIONS, completed, strict=True)) == COMPLETIONS
