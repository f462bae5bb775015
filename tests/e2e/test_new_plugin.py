"""Plugins written outside the checkout. test_installing.py builds them against installations."""

import pytest
from harness import scaffold_build_and_run


def test_a_dataset_builds_and_is_learned_on_the_build_tree(build_dir, tmp_path):
    jobs = scaffold_build_and_run(build_dir, tmp_path, "dataset", "test")
    assert jobs.test_accuracy.item() > 0.9


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "cannot name a plugin"),
        ("3d", "starting with a letter"),
        ("../escape", "cannot name a plugin"),
        ("two words", "cannot name a plugin"),
        ("a;b", "cannot name a plugin"),
        ("n" * 65, "at most 64"),
        ("all", "CMake reserves it"),
        ("mlp", "built-in plugin"),
    ],
)
def test_a_bad_name_is_refused(packrun, name, cause):
    assert cause in packrun("new-plugin", "model", name, status=2).stderr
    assert not list(packrun.folder.iterdir())


def test_an_unknown_kind_is_refused(packrun):
    assert "dataset" in packrun("new-plugin", "optimizer", "mine", status=2).stderr
    assert not list(packrun.folder.iterdir())


def test_nothing_is_overwritten(packrun):
    packrun("new-plugin", "model", "mine")
    source = packrun.folder / "mine/mine.cpp"
    source.write_text("a week of work")
    (packrun.folder / "link").symlink_to("nowhere")
    for name in ("mine", "link"):
        assert "already exists" in packrun("new-plugin", "dataset", name, status=2).stderr
    assert source.read_text() == "a week of work"
    assert not (packrun.folder / "nowhere").exists()
