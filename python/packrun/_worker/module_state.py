"""A module's tensors, as the worker trains, saves and loads them: by name, and in place."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from packrun._worker.building import is_lightning
from packrun._worker.objects import SettingError
from packrun._worker.tensors import Tensors

_PARAMETERS, _BUFFERS, _TRANSIENT = range(3)


class ModuleState:
    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        # A module's own state_dict() may take no arguments, give copies, and leave out a weight
        # that the worker must train.
        takes_arguments = inspect.signature(module.state_dict).parameters
        self._arguments: dict[str, Any] = {"keep_vars": True} if takes_arguments else {}
        self._trained = [
            name
            for name, each in self._registered().items()
            if each.requires_grad and not is_lightning(module)
        ]

    def _registered(self) -> dict[str, torch.Tensor]:
        kinds = torch.nn.Module.named_parameters, torch.nn.Module.named_buffers
        return dict(each for named in kinds for each in named(self._module, remove_duplicate=False))

    def _saved_and_others(self) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
        registered = self._registered()
        saved = {
            name: registered.get(name, each)
            for name, each in self._module.state_dict(**self._arguments).items()
            if isinstance(each, torch.Tensor)
        }
        listed = set(map(id, saved.values()))
        others = {name: each for name, each in registered.items() if id(each) not in listed}
        return saved | {name: others.pop(name) for name in self._trained if name in others}, others

    def part(self, which: int) -> Tensors:
        saved, others = self._saved_and_others()
        return Tensors(
            (name, each)
            for name, each in (others if which == _TRANSIENT else saved).items()
            if each.layout == torch.strided
            and (
                which == _TRANSIENT
                or isinstance(each, torch.nn.Parameter) == (which == _PARAMETERS)
            )
        )

    def refuse_what_would_be_lost(self, settings: Mapping[str, Any]) -> None:
        uses_files = "weights" in settings or settings.get("save.weights", "none") != "none"
        for part in self._module.modules() if uses_files else ():
            if type(part).get_extra_state is not torch.nn.Module.get_extra_state:
                raise SettingError(
                    "model",
                    f"{type(part).__name__} has get_extra_state(), which packrun neither saves nor "
                    "loads with the weights: keep that state in a buffer",
                )
        for name, each in self._saved_and_others()[0].items():
            is_sparse = each.layout != torch.strided
            if is_sparse and each.requires_grad:
                raise SettingError("model", f"packrun cannot train `{name}`, which is sparse")
            if uses_files and (is_sparse or each.dtype == torch.complex128):
                raise SettingError(
                    "model",
                    f"`{name}` is sparse or complex128, which packrun neither saves nor loads: if "
                    "the constructor always makes it the same, register it with `persistent=False`",
                )
