"""The operators that the worker takes over on a GPU, against PyTorch's own."""

import pytest
from harness import report_of

LIBRARY = "lib/libpackrun-worker.so"


@pytest.mark.gpu
def test_recurrent_layers_with_dropout_keep_cudnn_and_use_the_jobs_generator(build_dir):
    report = report_of("recurrent_parity.py", build_dir / LIBRARY)
    assert len(report) == 13
    for name, found in report.items():
        assert found["error"] < (1e-2 if name == "autocast" else 1e-5), name
        assert found["cudnn_calls"] == 3, name


@pytest.mark.gpu
def test_the_kernels_are_used_and_are_as_exact_as_pytorchs(build_dir):
    report = report_of("operator_parity.py", build_dir / LIBRARY)
    assert report.pop("has_nan") == [[True, False], [False, False]]
    assert report.pop("second_derivative") > 0 and report.pop("takes_any_address")
    dropout = report.pop("dropout")
    assert dropout["error"] < 1e-2 and dropout["repeats"]
    assert dropout["kept"] == pytest.approx(0.75, abs=0.005)
    assert dropout["kept_by_both"] == pytest.approx([0.75**2] * 5, abs=0.005)
    for name, found in report.items():
        assert found["is_own"] != name.startswith("not "), name
        assert found["error"] <= 2 * found["plain_error"] + 5e-7, name
        assert found["repeats"] and found["is_alike"], name
