"""packrun's own kernels for a convolution, its ReLU and its pooling, in users' models."""

import torch
from fusable_cases import exported_case, names_in, python_case
from pytorch_reference import Data, check_training

IMAGE = (2, 10, 11)


def cases_in(folder, data, for_both, for_python):
    cases = [exported_case(folder, name, data) for name in names_in(for_both)]
    return cases + [python_case(folder, name, data) for name in names_in(for_both, for_python)]


def test_stages_are_found_by_the_graph_and_train_as_in_pytorch(packrun_any_gpu, tmp_path):
    packrun = packrun_any_gpu
    packrun.env["NVIDIA_TF32_OVERRIDE"] = "0"
    data = Data(tmp_path, IMAGE)
    stages = cases_in(tmp_path, data, "STAGES", "MORE_STAGES")
    cases = stages + cases_in(tmp_path, data, "NEARLY_STAGES", "MORE_NEARLY_STAGES")
    for case in cases:
        case.epochs = 2
    jobs = [case.training_job() for case in cases]
    run = packrun.run(jobs)
    unfused = packrun.run(jobs, "fuse=never", output="unfused")
    for case in cases:
        check_training(run, case, "cuda" if packrun.device == "cuda" else "cpu")

    # The kernels add in another order than LibTorch does.
    rounded_otherwise = {
        row["name"]
        for _, row in run.jobs.iterrows()
        if not all(map(torch.equal, run.weights(row.id).values(), unfused.weights(row.id).values()))
    }
    assert rounded_otherwise == {case.name for case in stages}


def test_the_kernels_leave_mixed_precision_to_libtorch(packrun_any_gpu, tmp_path):
    job = exported_case(tmp_path, "sequential", Data(tmp_path, IMAGE)).training_job()
    weights = [
        packrun_any_gpu.run([job | {"precision": "bf16", "fuse": fuse}], output=fuse).weights()
        for fuse in ("auto", "never")
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
