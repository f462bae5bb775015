"""A user's nn.Module, behind the functions that every model plugin has."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from packrun._worker import calling, conv_stages, dense
from packrun._worker.building import is_lightning
from packrun._worker.context import as_if_capturing, wanted_gpus
from packrun._worker.datasets import Data
from packrun._worker.host_state import HostState
from packrun._worker.module_state import ModuleState
from packrun._worker.objects import SettingError
from packrun._worker.request import Request
from packrun._worker.tensors import HOST, Tensors, moved

_TRIED_ROWS = 2


@dataclasses.dataclass
class Habits:
    """What trying a copy of a model shows. By default nothing worked, and validation says why."""

    way: int = 0
    loss: str | None = None  # the name of that output
    has_fixed_batch: bool = False
    scores_with_gradients: bool = False
    is_dense: bool = False
    stage_owners: list[str] = dataclasses.field(default_factory=list)


def as_batch(fields: Mapping[str, torch.Tensor]) -> Any:
    """The fields of one of packrun's own data sets."""
    return (
        dict(fields)
        if fields.keys() - {"x", "y"}
        else [fields[name] for name in "xy" if name in fields]
    )


def example_of(data: Data | None, request: Request, rows: int) -> Any:
    if data is not None:
        return data.example(request.main_split, rows, request.target_is_input)
    return as_batch(
        {
            field["name"]: torch.zeros(
                rows, *field["shape"], dtype=torch.int64 if field["holds_ids"] else torch.float32
            )
            for field in request.fields
        }
    )


def is_lazy(module: torch.nn.Module) -> bool:
    return any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers())))


@contextlib.contextmanager
def _keeping_modes(module: torch.nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    yield
    for part, mode in modes:
        part.training = mode


class Network:
    def __init__(self, module: torch.nn.Module, data: Data | None, request: Request) -> None:
        self.module = module
        self.tensors = ModuleState(module)
        self.device = HOST
        self.habits = Habits()
        self.batch: Any = None  # and its output, from forward() until its loss is known
        self.output: Any = None
        self._data = data
        self._request = request
        self._layers: list[dense.Layer] = []
        self.stages = conv_stages.Stages(module, [])

    @functools.cached_property
    def _ways(self) -> tuple[list[calling.Call], str | None]:
        request = self._request
        names_loss = "loss" in request.specs or request.settings.get("loss", "model") != "model"
        wants_own_loss = not names_loss and not is_lightning(self.module)
        return calling.ways_to_call(self.module, self.example(), wants_own_loss)

    def example(self, rows: int = _TRIED_ROWS) -> Any:
        return example_of(self._data, self._request, rows)

    def _try(self, way: int, rows: int) -> Habits:
        call, found = self._ways[0][way], Habits(way, has_fixed_batch=rows != _TRIED_ROWS)
        self.module.train(self._request.trains)
        try:
            with torch.set_grad_enabled(self._request.trains):
                output = call(self.module, self.example(rows))
        except RuntimeError:
            found.scores_with_gradients = not self._request.trains
            with torch.enable_grad():
                output = call(self.module, self.example(rows))
        has_no_target = not self._request.has_target and self._data is None
        knows_target = (
            self._ways[1] is not None
            or has_no_target
            or (self._data is not None and not self._data.has_any_target)
        )
        found.loss = calling.loss_name(calling.named_outputs(output), knows_target)
        if self._request.trains:
            # It may differentiate by its input.
            try:
                with torch.no_grad():
                    call(self.module.eval(), self.example(rows))
            except RuntimeError as error:
                found.scores_with_gradients = "grad" in str(error)
        return found

    def _first_that_works(self) -> Habits:
        for rows in (_TRIED_ROWS, self._request.batch_size):
            for way in range(len(self._ways[0])):
                try:
                    found = self._try(way, rows)
                except Exception:
                    continue
                name = self._ways[1]
                if found.loss is None and name and calling.is_optional(self.module, name):
                    raise SettingError(
                        "model",
                        f"forward() may take `{name}` and returns no loss, so it could be scored "
                        "knowing its answers. State `loss` to call it without them",
                    )
                return found
        return Habits()

    def study(self, has_changed: Callable[[Callable[[], Any]], bool]) -> Habits:
        """For a model that is then thrown away, but whose tensors another may be copied from."""
        buffers = [
            (each, each.clone())
            for each in self.module.buffers()
            if not torch.nn.parameter.is_lazy(each)
        ]
        with _keeping_modes(self.module):
            found = self._first_that_works()
            if found.loss is None and dense.may_be_dense(self.module):
                self.module.eval()
                found.is_dense = not has_changed(
                    lambda: self._layers.extend(dense.dense_layers(self.module))
                )
                found.is_dense &= bool(self._layers)
            if self._request.settings["fuse"] != "never" and not is_lightning(self.module):
                found.stage_owners = conv_stages.find_owners(self.module, has_changed)
        for tensor, values in buffers:
            tensor.data = values  # it may be expanded, or have been resized
        return found

    def adopt(self, habits: Habits) -> None:
        self.habits = habits
        self._ways  # noqa: B018 - it needs an example, which is best read before any step
        with _keeping_modes(self.module):
            if is_lazy(self.module):
                with torch.no_grad():
                    self._ways[0][habits.way](self.module.eval(), self.example())
            if habits.is_dense and self._request.trains:
                self._layers = dense.dense_layers(self.module)
            owners = [] if self._request.compiles else habits.stage_owners
            self.stages = conv_stages.Stages(self.module, owners)

    def assemble(self, fields: Mapping[str, torch.Tensor]) -> Any:
        if self._data is None:
            return as_batch(fields)
        return self._data.assemble(fields, self.device, self._request.target_is_input)

    def call(self, batch: Any) -> Any:
        wants_gradients = torch.is_grad_enabled() or self.habits.scores_with_gradients
        with (
            as_if_capturing(self.device != HOST),
            torch.set_grad_enabled(wants_gradients),
            self.stages.in_use(),
        ):
            return self._ways[0][self.habits.way](self.module, batch)

    def outputs_of(self, output: Any) -> Tensors:
        outputs = calling.named_outputs(output)
        if self._request.settings.get("gpus", 1) > 1:
            outputs = Tensors(moved(dict(outputs), self.device))
        if not torch.is_grad_enabled():
            outputs = Tensors((name, each.detach()) for name, each in outputs.items())
        return outputs

    def terms(self) -> Tensors:
        """The other single numbers that it returned beside its loss."""
        return Tensors(
            (name, each)
            for name, each in self.outputs_of(self.output).items()
            if each.dim() == 0
            and name not in ("loss", self.habits.loss)
            and re.fullmatch(r"\w+", name, re.ASCII)
        )

    # The worker calls these.

    def forward(self, tensors: dict[str, torch.Tensor]) -> Tensors:
        self.output = None
        self.batch = self.assemble(tensors)
        self.output = self.call(self.batch)
        # A loss from Python may still make something of an output that is no tensor.
        return self.outputs_of(self.output) or Tensors(output=torch.empty(0))

    def set_training(self, training: bool) -> None:
        self.module.train(training)

    def state(self, which: int) -> Tensors:
        return self.tensors.part(which)

    def dense_layers(self) -> list[dict[str, Any]]:
        return [each.options() for each in self._layers]

    def dense_tensors(self) -> Tensors:
        return Tensors(
            (f"{number}.{name}", tensor)
            for number, each in enumerate(self._layers)
            for name, tensor in each.tensors().items()
        )

    def move_to(self, device: torch.device) -> None:
        self.device = device
        if device == HOST:
            return
        has_several = self._request.settings.get("gpus", 1) > 1
        wanted = (
            [
                (each, wanted_gpus[each])
                for each in HostState({"": self.module}).tensors()
                if each in wanted_gpus
            ]
            if wanted_gpus
            else []
        )
        places = {id(each): gpu for each, gpu in wanted if has_several and gpu.index is not None}
        if places:
            self.module._apply(lambda tensor: tensor.to(places.get(id(tensor), device)))
        else:
            self.module.to(device)
        for tensor, _ in wanted:
            if tensor.device == HOST:
                tensor.data = tensor.data.to(places.get(id(tensor), device))
