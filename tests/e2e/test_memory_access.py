"""The optimised CPU kernels under Valgrind. The sanitizers' build has other machine code."""

import re
import shutil

import pytest


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_fused_steps_read_only_their_own_memory(packrun, build_dir, tmp_path):
    worker = tmp_path / "worker"
    options = "--undef-value-errors=no --log-file=valgrind.%p"
    worker.write_text(f"#!/bin/sh\nexec valgrind {options} '{build_dir}/bin/packrun-worker'\n")
    worker.chmod(0o755)
    packrun.env |= {"PACKRUN_WORKER": str(worker), "PACKRUN_CORES": "1"}
    job = {
        "model": {"plugin": "mlp", "hidden": [20, 12]},
        "dataset": {"plugin": "synthetic", "train": 64, "shape": [24]},
        "batch_size": 32,
        "steps": 2,
    }
    assert packrun.run([job]).job.fused
    report = "".join(log.read_text() for log in tmp_path.glob("valgrind.*"))
    assert "Memcheck" in report
    assert not re.findall(r"Invalid (?:read|write).*\n.* at .*packrun::.*", report)
