"""The model of the .pt2 samples. Run this file, with python/ on PYTHONPATH, to add the samples of
another PyTorch release."""

import json
import zipfile
from pathlib import Path

import torch
from packrun_export import export
from torch import nn

SAMPLES = Path(__file__).resolve().parents[1] / "unit" / "exported" / "samples"


class Sample(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(6, 6)
        self.second = nn.Linear(6, 6, bias=False)
        self.second.weight = self.first.weight
        self.norm = nn.BatchNorm1d(6)
        self.register_buffer("ramp", torch.arange(6.0), persistent=False)
        for phase, parameter in enumerate(self.parameters()):
            parameter.detach().view(-1).copy_((torch.arange(parameter.numel()) ** 2 + phase).cos())

    def forward(self, x):
        with torch.no_grad():
            scale = self.first.bias.abs().sum()
        with torch.autocast(x.device.type, enabled=False):
            hidden = self.norm(self.second(self.first(x).tanh())) + self.ramp / scale
        hidden = torch.cond(scale > 0, torch.sin, torch.cos, (hidden,))
        pairs = hidden.clamp(min=-torch.inf).view(x.shape[0] * 2, 3)
        logits, rest = pairs.view(-1, 6).chunk(2, dim=1)
        return {"logits": logits, "extra": (None, rest[:, [2, 0]])}


def strip(path):
    """Takes out the stack traces, which hold this machine's paths, and the pickled example."""

    def without_metadata(members):
        return {**members, "metadata": {}} if "metadata" in members else members

    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            if name.endswith("models/model.json"):
                content = json.dumps(json.loads(content, object_hook=without_metadata))
            if "sample_inputs" not in name:
                archive.writestr(name, content)


if __name__ == "__main__":
    release = ".".join(torch.__version__.split(".")[:2])
    entry = export(Sample(), torch.ones(2, 6).cumsum(0), SAMPLES / f"torch-{release}.pt2")
    strip(entry["path"])
    strip(entry["eval_path"])
