"""Builds a job's `model`."""

import argparse
import copy
import functools
import inspect
import json
import os
import pickle
import zipfile
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from packrun._worker import objects
from packrun._worker.context import seed_all
from packrun._worker.objects import SettingError

# As in runner/worker/state/weights.h.
HYPER_PARAMETERS = "packrun.hyper_parameters"

_claimed = WeakIdKeyDictionary()


def is_lightning(given: Any) -> bool:
    kind = given if isinstance(given, type) else type(given)
    return any(each.__name__ == "LightningModule" for each in kind.__mro__)


def read_checkpoint(path: str) -> Mapping[str, Any]:
    """All of a Lightning checkpoint, or the hyper-parameters of weights that packrun saved."""
    if not zipfile.is_zipfile(path):
        with open(path, "rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header = file.read(size) if size < 1 << 27 else b""
        if HYPER_PARAMETERS.encode() not in header:
            return {}
        return {
            "hyper_parameters": json.loads(json.loads(header)["__metadata__"][HYPER_PARAMETERS])
        }
    with zipfile.ZipFile(path) as archive:
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if not pickles or b"pytorch-lightning_version" not in archive.read(pickles[0]):
            return {}
    # The file may come from anyone, so it may name only containers and torch's own layers.
    allowed: list[Any] = [
        argparse.Namespace,
        *(each for each in vars(torch.nn).values() if isinstance(each, type)),
    ]
    for name in torch.serialization.get_unsafe_globals_in_checkpoint(path):
        if name.endswith(".AttributeDict") and name.startswith(("lightning", "pytorch_lightning")):
            allowed.append((dict, name))
    try:
        with torch.serialization.safe_globals(allowed):
            content: Mapping[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        unsafe = ", ".join(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        raise SettingError(
            "weights",
            f"reading the hyper-parameters of {path} would run {unsafe}. If you trust the file, "
            "name those to torch.serialization.add_safe_globals() in the model's module",
        ) from None
    return content


@functools.lru_cache(256)
def _saved_arguments(path: str, version: tuple[int, ...]) -> dict[str, Any]:
    """Kept, since a checkpoint is often scored on several data sets, and is slow to read."""
    checkpoint = read_checkpoint(path)
    return {
        key: checkpoint[key] for key in ("hyper_parameters", "hparams_name") & checkpoint.keys()
    }


def hyper_parameters_in(path: str, spec: Mapping[str, Any]) -> dict[str, Any]:
    """As the keyword arguments that load_from_checkpoint() would pass."""
    status = os.stat(path)
    checkpoint = _saved_arguments(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    if "hyper_parameters" not in checkpoint:
        return {}
    found = copy.deepcopy(checkpoint["hyper_parameters"])
    given = dict(vars(found) if isinstance(found, argparse.Namespace) else found)
    given.pop("_instantiator", None)
    name = checkpoint.get("hparams_name", "kwargs")
    target = objects.resolve(spec, "model")
    if name not in (None, "kwargs") and name in inspect.signature(target).parameters:
        return {name: found}
    return given


def build_model(spec: Mapping[str, Any], seed: int, defaults: Mapping[str, Any]) -> torch.nn.Module:
    seed_all(seed)
    model = objects.build(spec, "model", defaults=defaults)
    if not isinstance(model, torch.nn.Module):
        raise SettingError(
            "model.python",
            f"`{spec['python']}` returned a {type(model).__name__}, and must return an nn.Module",
        )
    if not is_lightning(model):  # a script's optimizer gets only what its own parameters() lists
        listed = set(map(id, model.parameters()))
        for each in torch.nn.Module.parameters(model):
            if id(each) not in listed:
                each.requires_grad = False
    # A part that lives in a global or a cache would be trained by every job that got it.
    tensors = [*model.parameters(), *model.buffers()]
    is_shared = any(tensor in _claimed for tensor in tensors)
    _claimed.update((tensor, True) for tensor in tensors)
    return copy.deepcopy(model) if is_shared else model
