"""`validate` finds what a C++ plugin has left undeclared, and does not wait for one that hangs."""

import re

import pytest

DATA = {"plugin": "synthetic", "train": 64, "val": 16, "shape": [3], "classes": 2}
CAUSES = {
    "layer": "layer or parameter that is not registered.* the shapes are \\[4, 3\\], \\[4\\]",
    "parameter": "layer or parameter that is not registered.* the shapes are \\[4\\]",
    "dropout": "`aten::dropout` stays in training mode",
    "norm": "`aten::batch_norm` stays in training mode",
    "random_buffer": "buffer or other state that is not registered",
    "running_buffer": "buffer or other state that is not registered",
    "has_loss": "overrides loss\\(\\), but its traits\\(\\) lack `has_loss`",
}


def forgetful(packrun, what, **keys):
    plugin = packrun.build_dir / "tests" / "compatibility" / "sdk_v1" / "forgetful.so"
    model = {"plugin": str(plugin), "forgets": what}
    return {"name": what, "model": model, "dataset": DATA, **keys}


def errors_in(said):
    return re.findall(r"^\S*manifest.yaml:\d+:\d+: error: (.*)", said, re.MULTILINE)


def test_whatever_a_model_has_not_registered_is_found(packrun):
    errors = errors_in(packrun.refusal([forgetful(packrun, what) for what in CAUSES]))
    for error, cause in zip(errors, CAUSES.values(), strict=True):
        assert re.search(cause, error)


def test_a_model_is_checked_in_jobs_that_only_train_or_only_score(packrun):
    unscored = {"dataset": DATA | {"val": 0, "test": 0}, "save": {"weights": "last"}}
    scored = {"task": "eval", "split": "val", "untrained": True}
    jobs = [forgetful(packrun, "running_buffer", **unscored), forgetful(packrun, "layer", **scored)]
    errors = errors_in(packrun.refusal(jobs))
    assert ["is not registered" in error for error in errors] == [True, True]


def test_a_sound_model_and_a_stated_intent_run(packrun):
    jobs = [
        forgetful(packrun, "nothing", sweep={"grid": {"seed": [0, 1]}}),
        forgetful(packrun, "has_loss", loss="cross_entropy"),
        forgetful(packrun, "dropout", stochastic_eval=True, save={"weights": "last"}),
        {"name": "child", "task": "eval", "split": "val", "from": "dropout"},
    ]
    assert list(packrun.run(jobs).jobs.state) == ["done"] * 5


def test_a_split_that_would_never_be_read_is_refused(packrun):
    def job(sdk, other):
        plugin = packrun.build_dir / "tests" / sdk / "named_split.so"
        return {"model": "mlp", "dataset": {"plugin": str(plugin), "other": other}}

    old, new = "compatibility/sdk_v1", "support/plugins"
    jobs = [job(old, "valid"), job(new, "ood"), job(old, "val")]
    errors = errors_in(packrun.refusal(jobs))
    assert [re.findall("split named `(.*)`", error) for error in errors] == [["valid"], ["ood"]]


@pytest.mark.parametrize("is_described", [False, True])
def test_validation_ends_when_a_plugin_hangs(packrun, is_described):
    if not is_described:
        packrun.env["FORGETFUL_HANGS"] = "1"
    job = forgetful(packrun, "to_return", hang_timeout="1s")
    job["sweep"] = {"grid": {"batch_size": {"range": [2, 30]}}}
    errors = errors_in(packrun.refusal([job]))
    assert all("forgetful.so" in error for error in errors)
    assert sum("`hang_timeout`" in error for error in errors) == 1


@pytest.mark.parametrize(("command", "status"), [("plan", 2), ("profile", 1)])
def test_timing_ends_when_a_step_hangs(packrun, command, status):
    job = {"model": {"plugin": "mischief", "does": "hang"}, "dataset": DATA, "hang_timeout": "1s"}
    process = packrun(command, packrun.manifest([job]), status=status)
    said = " ".join((process.stdout + process.stderr).split())
    assert re.search(r"`mischief` \(\S*manifest.yaml:3\).*within 1 s", said)
