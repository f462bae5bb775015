"""packrun profile, and the profiles that it keeps."""

import json
import shutil

import pytest
from harness import pretend_gpus, pretend_jobs

DATA = {"plugin": "synthetic", "train": 200, "shape": [16]}
MLP = {"name": "fit", "model": {"plugin": "mlp", "hidden": [32]}, "dataset": DATA}


def profile(packrun, jobs, *arguments, status=0):
    process = packrun("profile", packrun.manifest(jobs), "--json", *arguments, status=status)
    return json.loads(process.stdout)


def cached_files(packrun):
    return sorted((packrun.folder / ".cache" / "profiles").iterdir())


def test_each_kind_is_measured_on_the_cpu(packrun):
    sweep = {"grid": {"model.hidden": [[8], [16]], "seed": [0, 1, 2]}}
    score = MLP | {
        "name": "score",
        "task": "eval",
        "untrained": True,
        "dataset": DATA | {"test": 150},
    }
    report = profile(packrun, [MLP | {"sweep": sweep}, score], "--batch-sizes", "100,5,1000")
    assert report["gpu"] is None
    assert report["why_no_gpu"]
    assert [(kind["name"], kind["jobs"]) for kind in report["kinds"]] == [
        ("fit model.hidden=[8]", 3),
        ("fit model.hidden=[16]", 3),
        ("score", 1),
    ]
    for kind in report["kinds"]:
        step = kind["cpu"]
        assert step["samples_per_second"] * step["step_seconds"] == pytest.approx(
            kind["batch_size"]
        )
        assert [size["batch_size"] for size in kind["batch_sizes"]] == [5, 100, 1000]
        small, large, too_large = (size["cpu"] for size in kind["batch_sizes"])
        assert small["samples_per_second"] > 0
        assert large["samples_per_second"] > 0
        assert "the data has only" in too_large["error"]
        assert kind["advice"]
    assert len(cached_files(packrun)) == 9
    assert not (packrun.folder / "runs").exists()


def test_a_kind_that_fails_does_not_hide_the_others(packrun):
    bad = [
        {"name": does, "model": {"plugin": "mischief", "does": does}, "dataset": DATA}
        for does in ("crash", "throw")
    ]
    text = packrun("profile", packrun.manifest([*bad, MLP]), status=1).stdout
    text = " ".join(text.split())
    assert "there is no GPU here" in text
    assert "Segmentation fault" in text
    assert "the model gave up" in text
    assert "fit - On the CPU each job takes one core" in text


@pytest.mark.parametrize("sizes", ["0", "-5", "5,x", "2.5", "99999999999999999999"])
def test_bad_batch_sizes_are_refused(packrun, sizes):
    process = packrun("profile", packrun.manifest([MLP]), f"--batch-sizes={sizes}", status=2)
    assert "--batch-sizes" in process.stderr


def test_a_host_without_a_gpu_shows_the_cached_profile_until_the_plugin_changes(packrun):
    plugin = packrun.folder / "mlp.so"
    shutil.copy(packrun.build_dir / "lib" / "packrun" / "mlp.so", plugin)
    jobs = [pretend_jobs("a", 2, plugin="./mlp.so")]
    pretend_gpus(packrun, 1)
    measured = profile(packrun, jobs)
    assert (measured["gpu"], measured["gpu_from_cache"]) == ("Fake GPU", False)

    pretend_gpus(packrun, 0)
    cached = profile(packrun, jobs)
    assert (cached["gpu"], cached["gpu_from_cache"]) == ("Fake GPU", True)
    assert cached["kinds"][0]["gpu"] == measured["kinds"][0]["gpu"]
    assert "from the cache" in " ".join(packrun("profile", "manifest.yaml").stdout.split())

    plugin.write_bytes(plugin.read_bytes() + b"rebuilt")
    assert profile(packrun, jobs)["gpu"] is None


def test_a_damaged_or_unwritable_cache_is_harmless(packrun):
    jobs = [pretend_jobs("a", 2)]
    pretend_gpus(packrun, 1)
    expected = profile(packrun, jobs)
    for file in cached_files(packrun):
        file.write_bytes(file.read_bytes()[:-20])
    assert set(packrun.run(jobs).jobs.state) == {"done"}
    packrun.env["PACKRUN_CACHE"] = str(packrun.folder / "manifest.yaml" / "cache")
    assert profile(packrun, jobs) == expected
    assert set(packrun.run(jobs, "--rerun").jobs.state) == {"done"}


def test_the_cache_goes_where_the_environment_says(packrun):
    pretend_gpus(packrun, 1)
    del packrun.env["PACKRUN_CACHE"]
    packrun.env["HOME"] = str(packrun.folder / "home")
    for variable, folder in [(packrun.folder / "xdg", "xdg"), ("", "home/.cache")]:
        packrun.env["XDG_CACHE_HOME"] = str(variable)
        profile(packrun, [pretend_jobs("a", 1)])
        assert len(list((packrun.folder / folder / "packrun" / "profiles").iterdir())) == 1


@pytest.mark.gpu
@pytest.mark.alone
def test_a_small_model_is_busy_but_leaves_room_on_a_gpu(packrun_gpu):
    eager = {"name": "eager", "model": {"plugin": "mischief", "does": "item"}, "dataset": DATA}
    report = profile(packrun_gpu, [MLP | {"fuse": "never"}, eager], "--batch-sizes", "5,100")
    assert not report["gpu_from_cache"]
    small, eager = report["kinds"]
    step = small["gpu"]
    assert step["data_seconds"] == 0
    assert step["host_seconds"] + step["gpu_seconds"] == pytest.approx(step["step_seconds"])
    assert 0 < step["occupancy"] <= step["multiprocessors_used"] < step["busy"] / 2
    assert sum(kernel["share"] for kernel in step["kernels"]) == pytest.approx(1)
    for kernel in step["kernels"]:
        assert kernel["name"] != "unnamed"
        assert min(kernel["grid"], kernel["block"], kernel["registers"]) > 0
    assert step["gains"][-1]["gain"] > 2
    for size in small["batch_sizes"]:
        assert min(size[device]["samples_per_second"] for device in ("cpu", "gpu")) > 0
    assert eager["gpu"]["eager"]
    assert "eagerly" in eager["advice"][0]
