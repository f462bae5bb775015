"""Files that cannot be loaded as plugins, and `packrun plugins`."""

import json
import re
import struct
from importlib.metadata import version

import pytest
from harness import SOURCE_DIR

MAJOR, MINOR, PATCH = map(int, re.findall(r"\d+", version("torch"))[:3])
# The PackrunStamp of a model that was built on the version 1 SDK.
STAMP = {
    "abi_major": 1,
    "abi_minor": 0,
    "kind": 1,
    "torch_major": MAJOR,
    "torch_minor": MINOR,
    "torch_patch": PATCH,
    "cxx11_abi": 1,
}
CAUSES = {
    "text": "is not a plugin: it is not a shared library",
    "empty": "is not a plugin: it is not a shared library",
    "cut_short": "is cut short or damaged: rebuild it",
    "not_a_plugin": "is not a plugin: it was built without PACKRUN_MODEL",
    "no_entry_point": "undefined symbol: packrun_plugin",
    "newer_major": "was built for plugin ABI 2.0",
    "newer_minor": "was built for plugin ABI 1.999",
    "other_torch": f"LibTorch {MAJOR}.9.{PATCH}, and this packrun runs on {MAJOR}.{MINOR}.{PATCH}",
    "old_cxx_abi": "with the old C++ ABI",
    "crashes_on_load": "Segmentation fault",
    "throws_on_load": "the vocabulary is missing",
}


def restamped(plugin, **changes):
    stamp = struct.pack("7I", *STAMP.values())
    assert plugin.count(stamp) == 1
    return plugin.replace(stamp, struct.pack("7I", *(STAMP | changes).values()))


@pytest.fixture(scope="module")
def bad_plugins(build_dir, tmp_path_factory):
    """A folder with a file for each of CAUSES."""
    good = (build_dir / "tests/compatibility/sdk_v1/two_outputs.so").read_bytes()
    files = {
        "text": b"class Net : public Model {};\n",
        "empty": b"",
        "cut_short": good[: len(good) // 2],
        "newer_major": restamped(good, abi_major=2),
        "newer_minor": restamped(good, abi_minor=999),
        "other_torch": restamped(good, torch_minor=9),
        "old_cxx_abi": restamped(good, cxx11_abi=0),
    }
    for built in (build_dir / "tests/support/broken_plugins").glob("*.so"):
        files[built.stem] = built.read_bytes()
    folder = tmp_path_factory.mktemp("bad")
    for name, content in files.items():
        (folder / f"{name}.so").write_bytes(content)
    return folder


def test_each_bad_plugin_gets_one_message_and_nothing_starts(packrun, bad_plugins):
    # The sweep makes several jobs of each, which must not repeat the message.
    entry = "  - {name: NAME, model: {plugin: NAME}, sweep: {grid: {seed: [0, 1]}}}\n"
    jobs = "".join(entry.replace("NAME", name) for name in [*CAUSES, "mlp"])
    manifest = (
        f"plugin_path: ['{bad_plugins}']\n"
        "defaults: {dataset: {plugin: synthetic, train: 8}}\n"
        f"jobs:\n{jobs}"
    )
    run = packrun.run(manifest, status=2)

    messages = re.split(r"^(?=\S*manifest\.yaml:\d+)", run.process.stderr, flags=re.MULTILINE)
    messages = [message for message in messages if "manifest.yaml:" in message]
    assert len(messages) == len(CAUSES), run.process.stderr
    for line, (message, (name, cause)) in enumerate(zip(messages, CAUSES.items(), strict=True), 4):
        assert f"manifest.yaml:{line}:" in message
        assert f"{name}.so" in message
        assert cause in message
    assert not run.directory.exists()


def test_a_dataset_cannot_stand_for_a_model(packrun):
    job = {"model": {"plugin": "synthetic"}, "dataset": {"plugin": "synthetic", "train": 8}}
    assert "is a dataset plugin, but a model plugin is needed" in packrun.refusal([job])


def test_the_list_has_every_built_in_plugin_with_its_parameters(packrun):
    del packrun.env["PACKRUN_PLUGIN_PATH"]
    rows = {row["name"]: row for row in json.loads(packrun("plugins", "--json").stdout)}
    built_in = {
        file.parent.name: kind
        for kind in ("model", "dataset")
        for file in SOURCE_DIR.glob(f"plugins/{kind}s/*/CMakeLists.txt")
        if f"packrun_builtin_plugin({file.parent.name}" in file.read_text()
    }
    assert {name: row["kind"] for name, row in rows.items()} == built_in
    assert all(item["help"] for row in rows.values() for item in [row, *row["parameters"]])

    mlp = {parameter["name"]: parameter for parameter in rows["mlp"]["parameters"]}
    assert (mlp["hidden"]["type"], mlp["hidden"]["default"]) == ("integer list", [256])
    assert (mlp["dropout"]["minimum"], mlp["dropout"]["maximum"]) == (0, 1)
    assert "gelu" in mlp["activation"]["choices"]


def test_the_list_survives_bad_plugins(packrun, bad_plugins):
    process = packrun("plugins", bad_plugins)
    assert "model two_outputs: Predicts a mean and a variance" in process.stdout
    assert re.search(r"tolerance +real +an error below this.*\(default 1", process.stdout)
    assert "dataset synthetic:" in process.stdout
    for name in CAUSES:
        assert process.stderr.count(f"warning: {bad_plugins / name}.so") == 1
        assert f"model {name}:" not in process.stdout


def test_a_folder_that_is_not_there_is_refused(packrun):
    assert "'nowhere' is not a folder" in packrun("plugins", "nowhere", status=2).stderr
