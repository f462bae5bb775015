"""Plugins written outside the checkout, against an installation and against the build tree."""

import pytest
from harness import SOURCE_DIR, Packrun, cmake


@pytest.fixture(scope="module")
def moved_prefix(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installation")
    cmake(folder, "--install", build_dir, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def scaffold_build_and_run(prefix, folder, kind, name):
    packrun = Packrun(prefix, folder, "cpu")
    del packrun.env["PACKRUN_PLUGIN_PATH"]
    packrun("new-plugin", kind, name)
    written = {file.name for file in (folder / name).iterdir()}
    assert written == {"CMakeLists.txt", f"{name}.cpp", "job.yaml"}
    cmake(folder, "-S", name, "-B", f"{name}/build", f"-DCMAKE_PREFIX_PATH={prefix}")
    cmake(folder, "--build", f"{name}/build")
    return packrun.run(folder / name / "job.yaml").jobs


def test_a_model_builds_and_learns_on_a_moved_installation(moved_prefix, tmp_path):
    jobs = scaffold_build_and_run(moved_prefix, tmp_path, "model", "my-net")
    assert list(jobs["model.plugin"]) == ["my-net", "my-net"]
    assert (jobs.test_accuracy > 0.8).all()


def test_a_dataset_builds_and_is_learned_on_the_build_tree(build_dir, tmp_path):
    jobs = scaffold_build_and_run(build_dir, tmp_path, "dataset", "test")
    assert jobs.test_accuracy.item() > 0.9


def test_an_installation_holds_its_own_files(moved_prefix, build_dir):
    assert (moved_prefix / "share/packrun/packrun_export.py").is_file()
    assert not [path for path in moved_prefix.rglob("*") if path.is_symlink()]
    for config in (moved_prefix / "lib/cmake/packrun").iterdir():
        text = config.read_text().replace(str(SOURCE_DIR / ".deps"), "")
        assert str(SOURCE_DIR / "plugins") not in text
        assert str(build_dir / "include") not in text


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
