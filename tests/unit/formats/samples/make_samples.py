"""Writes the files beside it with NumPy, PyTorch, safetensors and PIL.

All but the images hold the numbers 0 to 5 as a 2 x 3 array; weights also hold a bias of 6 and 7.
"""

import argparse
import gzip
import os
import struct
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file


def save_weights():
    model = torch.nn.Sequential(OrderedDict(fc=torch.nn.Linear(3, 2)))
    model.load_state_dict(
        {"fc.weight": torch.arange(6.0).view(2, 3), "fc.bias": torch.tensor([6.0, 7.0])}
    )
    model.register_buffer("cache", torch.zeros(1), persistent=False)
    state = model.state_dict()
    save_file(state, "plain.safetensors")
    torch.save(state, "plain.pt")
    torch.save(model, "module.pt", pickle_protocol=4)

    storage = torch.tensor([9.0, 0, 3, 1, 4, 2, 5, 6, 7])
    views = {"fc.weight": storage[1:7].view(3, 2).T, "fc.bias": torch.nn.Parameter(storage[7:])}
    torch.save({"net": views, "epoch": 2**40}, "legacy.pt", _use_new_zipfile_serialization=False)

    checkpoint = {
        "state_dict": {f"model._orig_mod.{name}": tensor for name, tensor in views.items()}
        | {"loss.weight": torch.ones(2).to(torch.uint16)},
        "hyper_parameters": argparse.Namespace(lr=np.float64(0.1), tags={"a"}, raw=bytearray(2)),
    }
    torch.save(checkpoint, "lightning.ckpt", pickle_protocol=5)

    with (
        zipfile.ZipFile("plain.pt") as stored,
        zipfile.ZipFile("deflated.pt", "w", zipfile.ZIP_DEFLATED) as deflated,
    ):
        for name in stored.namelist():
            deflated.writestr(name, stored.read(name))


def save_arrays():
    x = np.arange(6, dtype="<f4").reshape(2, 3)
    y = np.array(["cat", "é€😀"])
    np.save("plain.npy", x)
    np.save("text.npy", y.astype(">U4"))
    with open("fortran.npy", "wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(x.astype(">f4")), version=(3, 0))
    np.savez("stored.npz", x=x, y=y)
    np.savez_compressed("compressed.npz", x=x, y=y)
    zipfile.ZIP64_LIMIT = 0  # lays it out as an archive of more than 4 GiB
    np.savez("zip64.npz", x=x, y=y)

    idx = struct.pack(">4B2I", 0, 0, 0x0D, 2, *x.shape) + x.astype(">f4").tobytes()
    Path("plain.idx").write_bytes(idx)
    Path("plain.idx.gz").write_bytes(gzip.compress(idx, mtime=0))


def save_images():
    ramp = np.arange(9 * 17 * 3).reshape(9, 17, 3)
    image = Image.fromarray(ramp.astype("u1"))
    image.save("plain.png")
    image.quantize(4).save("palette.png")
    Image.fromarray(ramp[..., 0].astype("u2")).save("grey16.png")
    image.save("plain.jpg", optimize=True)
    image.save("progressive.jpg", progressive=True)
    image.convert("CMYK").save("cmyk.jpg", optimize=True)


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    save_weights()
    save_arrays()
    save_images()
