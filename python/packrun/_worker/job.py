"""The Python side of one job. The worker drives it: see runner/worker/steps/python_course.h."""

import contextlib
import inspect
import json
import math
import types
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch

from packrun._worker import gradients, losses, sources
from packrun._worker.batches import split_target
from packrun._worker.context import Context, users_modules
from packrun._worker.datasets import Data
from packrun._worker.host_state import HostState
from packrun._worker.metric_states import MetricStates
from packrun._worker.network import Network
from packrun._worker.objects import SettingError
from packrun._worker.places import Places
from packrun._worker.request import Request
from packrun._worker.saving import Start
from packrun._worker.tensors import HOST, Tensors, moved
from packrun._worker.updating import Average, Updater, build_optimizer, build_schedule
from packrun._worker.watching import Watch

if TYPE_CHECKING:
    from packrun._worker.compiling import Compiler
    from packrun._worker.exports import Export

PHASES = ("training", "validation", "scoring")


class Job:
    """Any of its model, loss, optimizer and schedule may be the worker's own."""

    key = "model"

    def __init__(
        self, request: Request, context: Context, data: Data | None, network: Network | None
    ) -> None:
        self.request = request
        self.context = context
        self.data = data
        self.network = network
        self.device = HOST
        self.hyper_parameters: dict[str, Any] = {}  # that its weights' file gave to its model
        self.criterion = (
            losses.build_loss(request.specs["loss"]) if "loss" in request.specs else None
        )
        self.updater: Updater | None = None
        self.export: Export | None = None  # if its model is one, and is compiled
        self.replays = False
        # All of this goes into checkpoints.
        self.progress = types.SimpleNamespace(scheduled=0, plateau=[1.0], is_averaged=False)
        # The batches in hand: the next that Python has not seen, and the end of their stretch.
        self.phase, self.next_batch, self.end = "", 0, 0
        self.batch, self.is_capture = 0, False
        self.unsure: set[str] = set()  # the phases whose step may not be what it was
        self.zeroed = gradients.Zeroed()
        self._parameters: dict[str, torch.Tensor] = {}
        self._frozen: list[tuple[str, torch.Tensor]] = []  # which its optimizer does not have
        self._loaded: list[torch.Tensor] = []
        self._average: Average | None = None
        self._metric_states: MetricStates | None = None
        self._compiler: Compiler | None = None
        self._terms = Tensors()
        self._start: Start | None = None
        self._places: Places | None = None
        self._watch = Watch(self._all_objects)

    def _own_objects(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "self": self.network and self.network.module,
            "loss": self.criterion,
        }
        if self.updater is not None:
            found["optimizers"] = self.updater.optimizers
            found["schedulers"] = tuple(each.scheduler for each in self.updater.schedules)
        return found

    def shared_objects(self) -> dict[str, Any]:
        """Those that it finds as it left them, whatever other jobs do to them."""
        return users_modules()

    def _all_objects(self) -> dict[str, Any]:
        return self._own_objects() | self.shared_objects()

    @property
    def _has_ragged_target(self) -> bool:
        data = self.data
        return data is not None and data.has_any_target and not self.request.has_target

    @property
    def zeroes_in_place(self) -> bool:
        return self.replays and self.request.accumulate > 1

    def _uses_own_loss(self) -> bool:
        has_one = self.network is not None and self.network.habits.loss is not None
        return (
            has_one
            and self.criterion is None
            and self.request.settings.get("loss", "model") == "model"
        )

    def describe(self) -> dict[str, Any]:
        network, request = self.network, self.request
        trained = (
            [each for each in network.module.parameters() if each.requires_grad] if network else []
        )
        # The worker's own optimizer takes float32 on one device, and never sets `grad`.
        is_unusual = request.settings.get("gpus", 1) > 1 or any(
            each.dtype != torch.float32 or each._post_accumulate_grad_hooks for each in trained
        )
        return {
            "has_loss": self._uses_own_loss(),
            "replaces_loss": self.criterion is not None or self._has_ragged_target,
            "has_fixed_batch": network is not None and network.habits.has_fixed_batch,
            "fuses": network is not None and bool(network.stages),
            "updates": request.trains
            and (is_unusual or bool({"optimizer", "schedule"} & request.specs.keys())),
            "takes_steps": False,
            "has_own_optimizer": False,
            "idle_phases": [],
            "files": sources.files_of(request.specs),
            "hyper_parameters": json.dumps(self.hyper_parameters, default=repr)
            if self.hyper_parameters
            else "",
        }

    def move_to(self, device: str) -> None:
        self.device = torch.device(device)
        self.context.is_on_host = False
        # Not under the context's own mode, which would keep everything on the host.
        with torch._C.DisableTorchFunction():
            if self.network is not None:
                self.network.move_to(self.device)
            if isinstance(self.criterion, torch.nn.Module):
                self.criterion.to(self.device)

    def close(self) -> None:
        """Breaks cycles, so that its memory is free at once."""
        if self._compiler is not None:
            self._compiler.close()
        vars(self).clear()

    # The loss.

    def _loss_of(self, output: Any, outputs: Tensors, target: Any) -> tuple[Any, Tensors]:
        prediction = next((each for each in outputs.values() if each.dim() > 0), None)
        if self._uses_own_loss() or self.criterion is not None:
            losses.refuse_label_keys(self.request.settings)
        if self._uses_own_loss():
            assert self.network is not None
            name = self.network.habits.loss or ""
            if name not in outputs:
                raise SettingError(
                    "model",
                    "it returns its loss in training mode only: leave out `val` and `test`, "
                    "or have it return one in both",
                )
            return outputs[name].mean(), self.network.terms()
        if self.criterion is None:
            assert prediction is not None
            loss, accuracy = losses.built_in_loss(self.request, prediction, target)
            return loss, Tensors() if accuracy is None else Tensors(accuracy=accuracy)
        takes_tensor = losses.is_torchs(self.criterion) or (
            isinstance(output, Mapping) and "logits" in output
        )
        if (
            self.data is None
            and target is not None
            and prediction is not None
            and prediction.numel() == target.numel()
        ):
            # A column against a row would be broadcast.
            target = target.to(prediction.dtype).reshape(prediction.shape)
        return self.criterion(
            prediction if takes_tensor or output is None else output, target
        ), Tensors()

    def loss(self, tensors: dict[str, torch.Tensor]) -> Tensors:
        target = tensors.pop(" target", None)
        network = self.network
        if (
            network is not None
            and self.data is not None
            and "dataset.target" not in self.request.stated
        ):
            target = split_target(network.batch)[1]
        loss, self._terms = self._loss_of(network and network.output, Tensors(tensors), target)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise SettingError("loss", "the loss must return one number: the mean over the batch")
        return Tensors(loss=loss)

    def metrics(self) -> Tensors:
        terms, self._terms = self._terms, Tensors()
        return terms

    # Its course.

    def build_updater(self) -> Updater:
        optimizer = build_optimizer(self.request, self._parameters)
        schedule = build_schedule(self.request, optimizer, self.progress.plateau)
        return Updater(self.request, [optimizer], [schedule] if schedule else [])

    def start(self) -> None:
        """What a kind of job does before anything of a checkpoint is restored."""

    def begin(
        self,
        replays: bool,
        updates: bool,
        tensors: Mapping[str, torch.Tensor] = types.MappingProxyType({}),
    ) -> None:
        """`tensors` are the model's parameters by name, and then all its tensors as `+N`."""
        self.replays = self.context.replays = replays
        if self.device != HOST:
            # They were made on the loader's stream, which would reuse one that the job drops while
            # the job's own stream has yet to read it.
            self._loaded = [each.detach() for each in HostState(self._own_objects()).tensors()]
        self._parameters = {name: each for name, each in tensors.items() if name[0] != "+"}
        if self.network is not None and self.request.trains:
            self._frozen = [
                each for each in self.network.module.named_parameters() if not each[1].requires_grad
            ]
        if updates:
            self.updater = self.build_updater()
            if self.device != HOST:
                self.updater.move_rates_to(self.device, replays)
            if decay := self.request.settings.get("ema"):
                self._average = Average(list(tensors.values()), decay)
        self.start()
        if self.request.compiles:
            from packrun._worker import compiling, exports  # which takes seconds

            if self.network is None:
                state = [each for name, each in tensors.items() if name[0] == "+"]
                self.export = exports.Export(state, self.request, self.progress)
                self._compiler = self.export.compiler
            else:
                self._compiler = compiling.Compiler(
                    self.network.module, self.request, self.progress
                )
        if replays and self.network is not None:
            self._metric_states = MetricStates(self.network.module)
            self._metric_states.pin()
            self._places = Places(self.network.module, self._all_objects)
        own = self._own_objects() | {
            "progress": self.progress,
            "average": self._average and self._average.other,
        }
        self._start = Start(own, self.shared_objects(), list(tensors.values()))

    def count_replays(self, batches: int) -> None:
        if self._metric_states is not None:
            self._metric_states.count_replays(self.phase, batches)

    def catch_up(self, batch: int) -> None:
        """With the batches of the open phase before that one, which graphs may have taken."""
        if batch > self.next_batch:
            self.count_replays(batch - self.next_batch)
            self.next_batch = batch
        while self.updater and self.phase == "training" and self.progress.scheduled < batch:
            self.progress.scheduled += 1
            if self.updater.advance(self.progress.scheduled - 1):
                self.unsure.add("training")

    def enter_phase(self) -> None:
        """What a kind of job does before a stretch of batches."""

    def plan_rates(self, first: int, end: int) -> None:
        if self.updater is not None:
            self.updater.plan(first, end)

    def open(self, phase: str, first: int, end: int) -> bool:
        """Before those batches. Returns whether their step may have changed."""
        self.catch_up(self.end)
        self.phase, self.next_batch, self.end = phase, first, end
        self.batch = first
        self.enter_phase()
        if self._metric_states is not None:
            self._metric_states.pin()
        if self.replays and phase == "training":
            self.plan_rates(first, end)
        is_unsure = phase in self.unsure
        self.unsure.discard(phase)
        return is_unsure

    def at(self, phase: str, batch: int, is_capture: bool) -> None:
        """Before a step that is run or captured. A check goes from phase to phase at will."""
        if phase != self.phase:
            self.phase, self.next_batch, self.end = phase, batch, batch
        self.catch_up(batch)
        self.batch, self.is_capture = batch, is_capture
        self.next_batch = batch if is_capture else batch + 1

    @contextlib.contextmanager
    def taking_batch(self, tensors: Mapping[str, torch.Tensor]) -> Iterator[None]:
        states, compiler, request = self._metric_states, self._compiler, self.request
        if self.updater and self.zeroes_in_place:
            is_first = self.phase == "training" and request.ends_step(self.batch - 1)
            self.zeroed = gradients.Zeroed(self.updater.optimizers[0] if is_first else None)
        if states is not None:
            states.before_batch()
        if compiler is not None:
            # Each other shape or mode would be compiled anew, for a small part of the work.
            is_full = len(next(iter(tensors.values()))) == request.batch_size
            compiler.is_active = is_full and (self.phase == "training" or not request.trains)
        yield
        if compiler is not None:
            compiler.is_active = False
        if states is not None:
            states.after_batch(self.phase, self.is_capture)

    def forward(self, tensors: dict[str, torch.Tensor]) -> Tensors:
        assert self.network is not None
        with self.taking_batch(tensors):
            outputs = self.network.forward(tensors)
        thawed = next((name for name, each in self._frozen if each.requires_grad), None)
        # A script's optimizer may or may not have it.
        if thawed and self.phase == "training" and "trainable" not in self.request.stated:
            raise SettingError(
                "model",
                f"it has unfrozen `{thawed}`, which the optimizer was not given. To train it, "
                "build it unfrozen and freeze it in forward(); or else state `trainable`",
            )
        return outputs

    def end_batch(self) -> None:
        if self._places is not None:
            self._places.put_back()

    def run_export(self, tensors: dict[str, torch.Tensor], callback: list[int]) -> Tensors:
        """Nothing if the plugin is to run this batch."""
        with self.taking_batch(tensors):
            return self.export.run(tensors, *callback) if self.export else Tensors()

    def was_compiled(self) -> bool:
        return self._compiler is not None and self._compiler.was_used()

    def watch(self, finds_line: bool) -> None:
        self._watch.start(finds_line)

    def changes(self) -> dict[str, Any]:
        """What the step since watch() did that a graph would freeze."""
        return vars(self._watch.stop())

    def clip(self, optimizer: torch.optim.Optimizer) -> None:
        if most := self.request.settings.get("clip_grad_norm"):
            torch.nn.utils.clip_grad_norm_(
                [each for group in optimizer.param_groups for each in group["params"]], most
            )

    def after_update(self) -> None:
        if self._average is not None:
            self._average.update()

    def _needs_closure(self, optimizer: torch.optim.Optimizer) -> bool:
        closure = inspect.signature(type(optimizer).step).parameters.get("closure")
        needs_one = closure is not None and closure.default is closure.empty
        if needs_one and (
            self.network is None
            or self.request.accumulate > 1
            or "augment.mixup" in self.request.stated
        ):
            raise SettingError(
                "optimizer",
                "it calls the model again, which takes a model in Python, and neither "
                "`accumulate` nor `augment.mixup`",
            )
        return needs_one

    def update(self, tensors: dict[str, torch.Tensor]) -> None:
        """The backward pass from `output` and its `gradient`, and the optimizer's step."""
        assert self.updater is not None
        optimizer, request, network = self.updater.optimizers[0], self.request, self.network

        def again() -> Any:
            assert network is not None
            optimizer.zero_grad()
            network.output = network.call(network.batch)
            target = moved(split_target(network.batch)[1], self.device)
            loss = self._loss_of(network.output, network.outputs_of(network.output), target)[0]
            loss.backward()
            self.clip(optimizer)
            return loss

        with self.updater.rates_on_device():
            if self._needs_closure(optimizer):
                optimizer.step(again)
            else:
                tensors["output"].backward(tensors["gradient"])
                self.zeroed.drop_unused()
                if not request.ends_step(self.batch):
                    return
                self.clip(optimizer)
                self.updater.before_step(optimizer)
                optimizer.step()
            optimizer.zero_grad(set_to_none=not self.zeroes_in_place)
            self.after_update()

    def use_average(self, is_wanted: bool) -> None:
        if self._average is not None and is_wanted != self.progress.is_averaged:
            self._average.swap()
            self.progress.is_averaged = is_wanted

    def set_plateau_factor(self, factor: float) -> None:
        assert self.updater is not None
        self.catch_up(self.next_batch)
        self.progress.plateau[0] = factor
        scheduler = self.updater.schedules[0].scheduler
        for group, rate in zip(scheduler.optimizer.param_groups, scheduler.get_lr(), strict=True):
            group["lr"] = rate

    def report(self, milestone: dict[str, Any], measured: dict[str, float | None]) -> Tensors:
        """When all before a milestone is done. The worker has `measured` a validation."""
        self.catch_up(self.end)
        for each in self.updater.schedules if self.updater and milestone["validated"] else ():
            if each.monitor is not None:
                if each.monitor not in measured:
                    raise SettingError(
                        "schedule", "with `mode: max` it follows the accuracy, and the job has none"
                    )
                each.scheduler.step(
                    math.nan if (value := measured[each.monitor]) is None else value
                )
                self.unsure.add("training")
        return Tensors()

    def end_training(self) -> None:
        """After the last milestone of training, or an early stop."""

    # Its state.

    def more_state(self) -> dict[str, Any]:
        return {
            "gradients": {
                name: each.grad
                for name, each in self._parameters.items()
                if each.is_leaf and each.grad is not None
            }
        }

    def restore_more(self, more: dict[str, Any]) -> None:
        for name, gradient in more["gradients"].items():
            self._parameters[name].grad = gradient

    def idle_tensors(self) -> list[torch.Tensor]:
        """Those that steps use, though nothing of the job's may hold them now."""
        return []

    def tensors(self) -> Tensors:
        """All on the device that a step may change."""
        found = HostState(
            self._own_objects()
            | {"more": self.more_state(), "average": self._average and self._average.other}
        ).tensors()
        found += self.idle_tensors() + (self.updater.tensors() if self.updater else [])
        return Tensors(
            (str(number), each)
            for number, each in enumerate(found)
            if each.device == self.device and each.layout == torch.strided
        )

    def save(self, done: list[int]) -> Tensors:
        assert self._start is not None
        if self.phase:
            self.catch_up(done[PHASES.index(self.phase)])
        return Tensors(
            state=self._start.save(
                self.more_state() | {"generators": self.context.generators_now()}
            )
        )

    def restore(self, tensors: dict[str, torch.Tensor]) -> None:
        assert self._start is not None
        more = self._start.restore(tensors["state"], self.device)
        self.restore_more(more)
        self.context.set_generators(more["generators"])
        if self.updater is not None:
            self.updater.after_restoring()
        if self._metric_states is not None:
            self._metric_states.pin()
