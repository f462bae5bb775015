"""packrun's Triton kernels in compiled models, against PyTorch in float64."""

import pytest
from harness import report_of

pytest.importorskip("triton")


@pytest.mark.gpu
def test_a_small_batch_norm_is_exact_in_blocks_of_whole_columns():
    report = report_of("column_parity.py")
    assert all(found["error"] < 5e-5 for found in report.values()), report
    assert report["100"]["whole"] >= 2 and report["500"]["whole"] >= 2, report


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_kernels_are_used_and_are_as_exact_as_pytorchs(device):
    report = report_of("kernel_parity.py", device)
    dropout, in_a_graph = report.pop("dropout"), report.pop("in_a_graph")
    for name, found in report.items():
        attends = name in ("causal", "masked", "biased")
        counts = (1, 1, 0) if attends else (1, 0, 2) if name.startswith("norms") else (2, 0, 0)
        counts = {"adapted": (10, 0, 0), "float32_tangent": (0, 0, 0)}.get(name, counts)
        assert found["merged"] == (2 + 2 + 2 + 6 if name == "adapted" else 0), name
        assert (found["linear"], found["attend"], found["across_norm"]) == counts, name
        assert found["activations"] == (name == "reusing"), name
        # Three products on tensor cores keep two bits fewer than float32 does.
        assert found["error"] < (8 if "float32" in name else 2) * found["plain_error"], name
        assert found["repeats"], name
    assert dropout["error"] < (1e-5 if device == "cpu" else 1e-2)
    assert dropout["kept"] == pytest.approx(0.75, abs=0.02)
    assert dropout["kept_by_two_heads"] == pytest.approx(0.75**2, abs=0.03)
    assert dropout["kept_by_two_seeds"] == pytest.approx(0.75**2, abs=0.03)
    assert in_a_graph["draws"] == 1 and in_a_graph["has_same_mask_backward"]
    assert in_a_graph["values"] == pytest.approx([0, 1 / 0.75])
    assert in_a_graph["kept"] == pytest.approx([0.75] + [0.75**2] * 5, abs=0.005)
