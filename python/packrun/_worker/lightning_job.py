"""Runs a LightningModule's steps and hooks, in the order of Trainer.fit() and Trainer.test()."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from packrun._worker import lines
from packrun._worker.batches import rows_of
from packrun._worker.building import read_checkpoint
from packrun._worker.context import Context, as_if_capturing
from packrun._worker.datasets import Data, overrides
from packrun._worker.errors import NotCapturableError
from packrun._worker.host_state import HostState
from packrun._worker.job import PHASES, Job
from packrun._worker.lightning_optimization import ManualOptimizer, Optimization, clip_gradients
from packrun._worker.lightning_setup import read_optimizers, refuse_unsupported
from packrun._worker.logged import RETURNED_LOSS, Log, as_columns
from packrun._worker.network import Network
from packrun._worker.objects import SettingError
from packrun._worker.request import Request
from packrun._worker.tensors import HOST, Tensors
from packrun._worker.trainer import BatchIndex, Trainer
from packrun._worker.updating import Updater
from packrun._worker.watching import Change

_NO_RESULT = object()


class LightningJob(Job):
    def __init__(
        self, request: Request, context: Context, data: Data | None, network: Network
    ) -> None:
        super().__init__(request, context, data, network)
        self._network = network
        self.module: Any = network.module
        self.uses_bf16 = request.settings["precision"] == "bf16"
        self.optimizer_steps = 0  # in the batch in hand
        self._logs = {phase: Log() for phase in PHASES}
        self._log_phase = ""
        self._rows = 1
        self._is_stepping = False
        self._obstacle = ""  # to replaying the last step, such as what it read, and where
        self._reads_epoch: set[str] = set()
        self._steps_in_batch = 0
        self._data_state: HostState | None = None
        self.optimization = Optimization(self)
        self.overrides = functools.cache(functools.partial(overrides, self.module))
        vars(self.progress).update(
            global_step=0,
            epoch=0,
            is_in_epoch=False,
            stage=None,
            modes=[],
            evaluates_with_gradients=False,
            has_ended=False,
            callback_metrics={},
        )
        self._data_module: Any = None  # if it takes part in the steps
        if data is not None and overrides(data.module, "on_after_batch_transfer"):
            self._data_module = data.module
            context.borrowed = HostState({"datamodule": data.module}).holders
        refuse_unsupported(self.module, request)
        self._attach()
        self.hook("prepare_data")
        self.hook(
            "setup",
            stage="fit"
            if request.trains
            else "test"
            if self._stage_of("scoring") == "test"
            else "validate",
        )
        self.hook("configure_model")
        if "weights" in request.settings and self.overrides("on_load_checkpoint"):
            checkpoint = read_checkpoint(request.settings["weights"])
            if "state_dict" in checkpoint:
                self.hook("on_load_checkpoint", checkpoint)

    def _attach(self) -> None:
        def optimizers(use_pl_optimizer: bool = True) -> Any:
            found = self.updater.optimizers if self.updater else []
            given = [ManualOptimizer(each, self) for each in found] if use_pl_optimizer else found
            return given[0] if len(given) == 1 else given

        # Functions, which a deep copy of the module shares.
        self._attached = {
            "_trainer": Trainer(self),
            "log": lambda *args, **keywords: self._log(*args, **keywords),
            "optimizers": optimizers,
            "manual_backward": lambda *args, **keywords: self.optimization.backward(
                *args, **keywords
            ),
            "clip_gradients": clip_gradients,
            "print": print,
            "all_gather": lambda data, group=None, sync_grads=False: data,
        }
        vars(self.module).update(self._attached)

    def shared_objects(self) -> dict[str, Any]:
        return super().shared_objects() | {"datamodule": self._data_module}

    def close(self) -> None:
        for name in self._attached:
            vars(self.module).pop(name, None)
        super().close()

    @property
    def pretends_to_capture(self) -> bool:
        return self.device != HOST

    def _stage_of(self, phase: str) -> str:
        """Whose step and hooks a phase has."""
        if phase != "scoring":
            return "train" if phase == "training" else "validation"
        is_of_val = self.request.splits["scoring"] == "val" or not self.overrides("test_step")
        return (
            "validation"
            if is_of_val and self.overrides("validation_step") and not self.request.trains
            else "test"
        )

    @property
    def stage(self) -> str:
        """Lightning is training again once a validation has ended."""
        if self.request.trains and self.phase != "scoring":
            return self.progress.stage or "train"
        return self._stage_of("scoring")

    def _has_step(self, phase: str) -> bool:
        is_scored_twice = (
            phase == "scoring" and self.request.trains and self.request.splits[phase] == "val"
        )
        return phase == "training" or (
            self.overrides(f"{self._stage_of(phase)}_step") and not is_scored_twice
        )

    def _wants_outputs(self, phase: str) -> bool:
        settings = self.request.settings
        return phase != "training" and bool(
            settings.get("metrics") or (phase == "scoring" and settings["save.predictions"])
        )

    def describe(self) -> dict[str, Any]:
        idle = [
            phase
            for phase in self.request.splits
            if not self._has_step(phase) and not self._wants_outputs(phase)
        ]
        if not self.request.trains and idle:
            raise SettingError(
                "model", "it has neither a test_step() nor a validation_step() to score with"
            )
        return super().describe() | {
            "replaces_loss": True,
            "updates": self.request.trains,
            "takes_steps": True,
            "has_own_optimizer": self.overrides("configure_optimizers"),
            "idle_phases": idle,
        }

    # What the module may ask.

    def note_position(self, what: str) -> None:
        if self._is_stepping and not self._obstacle:
            self._obstacle = f"reads {what}{lines.at(lines.current())}"

    def read_epoch(self) -> int:
        if self._is_stepping:
            self._reads_epoch.add(self.phase)
        return int(self.progress.epoch)

    def read_global_step(self) -> int:
        if self.phase == "training":
            self.note_position("`global_step`")
        else:
            self.read_epoch()
        return int(self.progress.global_step) + self.optimizer_steps

    def read_batch_index(self) -> int:
        self.note_position("the batch's index")
        return self.batch % self.request.batches_per_pass[self.phase]

    def read_callback_metrics(self) -> dict[str, torch.Tensor]:
        self.note_position("`callback_metrics`")
        found: dict[str, torch.Tensor] = self.progress.callback_metrics
        if self._is_stepping:
            self._logs[self.phase].flush(self.device, self.is_capture)
        elif self._log_phase:
            self._publish(self._log_phase)
        if self.phase == "scoring":
            return found
        is_within_epoch = self._is_stepping or self.progress.stage is not None
        return found | self._logs["training"].latest(is_within_epoch)

    def read_data(self) -> Data | None:
        """The hook that asks must leave it as it is."""
        data = self.data
        if data is not None and self._data_state is None and self.phase:
            self._data_state = HostState(
                {"datamodule": data.module}
                | {name: each.dataset for name, each in data.splits.items()}
            )
        return data

    def _log(
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: Any = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        reduce_fx: Any = "mean",
        enable_graph: bool = False,
        sync_dist: bool = False,
        sync_dist_group: Any = None,
        add_dataloader_idx: bool = True,
        batch_size: int | None = None,
        metric_attribute: Any = None,
        rank_zero_only: bool = False,
    ) -> None:
        if not self._log_phase:
            raise ValueError(f"self.log({name!r}) was called outside any epoch")
        log = self._logs[self._log_phase]
        if self._is_stepping:
            trains = self.phase == "training"
            on_step = trains if on_step is None else on_step
            on_epoch = not trains if on_epoch is None else on_epoch
            if on_step:
                (log.of_both if on_epoch else log.of_steps).add(name)
        log.add(
            name,
            value,
            batch_size or (self._rows if self._is_stepping else 1),
            reduce_fx,
            self.device,
        )

    def log_loss(self, loss: torch.Tensor) -> None:
        self._logs["training"].add(RETURNED_LOSS, loss, self._rows, "mean", self.device)

    # Hooks.

    def hook(self, name: str, *args: Any, **keywords: Any) -> Any:
        if not self.overrides(name):
            return _NO_RESULT
        if self._is_stepping:
            return getattr(self.module, name)(*args, **keywords)
        with self.optimization.between_steps():
            result = getattr(self.module, name)(*args, **keywords)
        self.unsure.update(PHASES)
        if self._log_phase:
            self._logs[self._log_phase].flush(self.device, is_capture=False)
        state, self._data_state = self._data_state, None
        if state is not None and any(any(each.changes()) for each in state.holders):
            state.undo()  # other jobs have the same objects
            raise SettingError(
                "model",
                f"`{name}` changes the data module or a data set, which packrun has read "
                "already and shares between jobs",
            )
        return result

    def _publish(self, phase: str) -> dict[str, torch.Tensor]:
        log = self._logs[phase]
        values = log.values()
        self.progress.callback_metrics.update(values)
        self.progress.callback_metrics.update(
            (f"{name}_epoch", each) for name, each in values.items() if name in log.of_both
        )
        self.progress.callback_metrics.pop(RETURNED_LOSS, None)
        return values

    def build_updater(self) -> Updater:
        if not self.overrides("configure_optimizers"):
            return super().build_updater()
        updater = Updater(
            self.request, *read_optimizers(self.module), self.module.automatic_optimization
        )
        if self.overrides("lr_scheduler_step"):
            updater.step_scheduler = self.module.lr_scheduler_step
        return updater

    def start(self) -> None:
        if self.request.trains:
            self.hook("on_fit_start")
            self._log_phase = "training"
            self.hook("on_train_start")

    def _set_mode(self, stage: str | None) -> None:
        """Training gets back the modes that the module had, part by part."""
        if self.progress.modes and stage is None:
            if self.hook(f"on_{self.progress.stage}_model_train") is _NO_RESULT:
                for part, mode in zip(self.module.modules(), self.progress.modes, strict=False):
                    part.training = mode
            self.progress.modes = []
        elif not self.progress.modes and stage is not None:
            self.progress.modes = [part.training for part in self.module.modules()]
            if self.hook(f"on_{stage}_model_eval") is _NO_RESULT:
                self.module.eval()
        self.progress.stage = stage

    def enter_phase(self) -> None:
        self._log_phase = self.phase
        if self.phase in self._reads_epoch:
            self.unsure.add(self.phase)
        if self.phase == "training":
            self._set_mode(None)
            if not self.progress.is_in_epoch:
                self.progress.is_in_epoch = True
                self.progress.epoch = self.batch // self.request.batches_per_pass["training"]
                self.hook("on_train_epoch_start")
        elif self.progress.stage is None:
            self._start_evaluation()

    def _start_evaluation(self) -> None:
        stage, has_step = self._stage_of(self.phase), self._has_step(self.phase)
        self.progress.stage = stage
        if has_step and self.phase == "validation":
            self.optimization.before_validation()
        elif has_step and self.request.trains:
            self.hook("setup", stage="test")
            self.progress.callback_metrics.clear()
        with torch.no_grad():
            self._set_mode(stage)
            for hook in ("start", "epoch_start") if has_step else ():
                self.hook(f"on_{stage}_{hook}")
            # A module that differentiates by its input may turn them on in any of those hooks.
            self.progress.evaluates_with_gradients = torch.is_grad_enabled()

    def plan_rates(self, first: int, end: int) -> None:
        self._is_stepping, self._obstacle = True, ""
        try:
            super().plan_rates(first, end)
        finally:
            self._is_stepping = False
        if self._obstacle:
            raise NotCapturableError(f"its schedule {self._obstacle}")

    def at(self, phase: str, batch: int, is_capture: bool) -> None:
        is_other = phase != self.phase
        super().at(phase, batch, is_capture)
        self._log_phase = phase
        if is_other:
            self._set_mode(None if phase == "training" else self._stage_of(phase))

    def count_replays(self, batches: int) -> None:
        super().count_replays(batches)
        if self.phase != "training":
            return
        self.optimization.note_steps()
        if self.module.automatic_optimization:
            self.progress.global_step = self.request.steps_in(self.next_batch + batches)
        else:
            self.progress.global_step += self._steps_in_batch * batches

    def changes(self) -> dict[str, Any]:
        found = super().changes()
        return vars(Change(self._obstacle)) if self._obstacle else found

    # Steps.

    def call_step(self, name: str, batch: Any, index: Any) -> Any:
        step = getattr(self.module, name)
        arguments = (
            (batch, index)
            if _takes_index(step.__func__ if inspect.ismethod(step) else step)
            else (batch,)
        )
        mixed = (
            torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
            if self.uses_bf16
            else contextlib.nullcontext()
        )
        with mixed, as_if_capturing(self.pretends_to_capture):
            return step(*arguments)

    def _evaluate(self, batch: Any, index: Any) -> Tensors:
        stage = self.stage
        if self._has_step(self.phase):
            with torch.set_grad_enabled(self.progress.evaluates_with_gradients):
                self.hook(f"on_{stage}_batch_start", batch, index)
                output = self.call_step(f"{stage}_step", batch, index)
                self.hook(f"on_{stage}_batch_end", output, batch, index)
        if not self._wants_outputs(self.phase):
            return Tensors()
        if self.overrides("predict_step"):
            return self._network.outputs_of(self.call_step("predict_step", batch, index))
        return self._network.outputs_of(self._network.call(batch))

    @contextlib.contextmanager
    def _stepping(self, tensors: Mapping[str, torch.Tensor]) -> Iterator[None]:
        self._is_stepping, self._obstacle, self.optimizer_steps = True, "", 0
        try:
            with self.taking_batch(tensors), self.optimization.noting_schedule_reads():
                yield
        except (TypeError, ValueError, RuntimeError) as error:
            if BatchIndex.__name__ in str(error):
                raise NotCapturableError("its step reads the batch's index") from None
            raise
        finally:
            self._is_stepping = False
            steps, self.optimizer_steps = self.optimizer_steps, 0
        if self.phase == "training":
            if self.optimization.lacks_gradients and not self._obstacle:
                self._obstacle = "is the first since a validation dropped the gradients"
            self.optimization.lacks_gradients = False
            self._steps_in_batch = steps
            self.progress.global_step += 0 if self.is_capture else steps

    def step(self, tensors: dict[str, torch.Tensor]) -> Tensors:
        batch = self._network.assemble(tensors)
        index = BatchIndex(self.read_batch_index) if self.replays else self.read_batch_index()
        self._rows = len(next(iter(tensors.values()))) if self.data else rows_of(batch)
        outputs = Tensors()
        with self._stepping(tensors):
            if (source := self._data_module) is not None:
                source.trainer = self._attached["_trainer"]
                batch = source.on_after_batch_transfer(batch, 0)
                source.trainer = None
            elif self.overrides("on_after_batch_transfer"):
                batch = self.module.on_after_batch_transfer(batch, 0)
            if self.phase == "training":
                self.optimization.train(batch, index)
            else:
                outputs = self._evaluate(batch, index)
            self._logs[self.phase].flush(self.device, self.is_capture)
            self.end_batch()
        return outputs

    # Milestones.

    def _close_evaluation(self, phase: str) -> Tensors:
        stage = self._stage_of(phase)
        self._log_phase = phase
        with torch.set_grad_enabled(self.progress.evaluates_with_gradients):
            if self._has_step(phase):
                self.hook(f"on_{stage}_epoch_end")
            values = self._publish(phase)
            self._log_phase = ""
            if self._has_step(phase):
                self.hook(f"on_{stage}_end")
            self._set_mode(None)
        self._logs[phase].reset()
        return as_columns(values, self.request.splits[phase])

    def report(self, milestone: dict[str, Any], measured: dict[str, float | None]) -> Tensors:
        self.catch_up(self.end)
        if milestone["scored"]:
            columns = self._close_evaluation("scoring")
            self.hook(
                "teardown", stage="test" if self._stage_of("scoring") == "test" else "validate"
            )
            return columns
        columns = self._close_evaluation("validation") if milestone["validated"] else Tensors()
        self._log_phase = "training"
        is_over = milestone["ends_epoch"] or milestone["ends_training"]
        if is_over:
            self.hook("on_train_epoch_end")
        columns |= as_columns(self._publish("training"), "train")
        self._log_phase = ""
        if is_over:
            self.optimization.step_plateaus()
            self._logs["training"].reset()
            self.progress.is_in_epoch = False
        return columns

    def end_training(self) -> None:
        if not self.progress.has_ended:
            self.progress.has_ended = True
            self.progress.epoch += 1
            self.hook("on_train_end")
            self.hook("on_fit_end")
            self.hook("teardown", stage="fit")

    def more_state(self) -> dict[str, Any]:
        return super().more_state() | {
            "logs": [
                (vars(log), [vars(each) for each in log.tallies.values()])
                for log in self._logs.values()
            ]
        }

    def idle_tensors(self) -> list[torch.Tensor]:
        return list(self.optimization.kept.tensors.values())

    def restore_more(self, more: dict[str, Any]) -> None:
        super().restore_more(more)
        self.optimization.note_steps()
        for log, (saved, _) in zip(self._logs.values(), more["logs"], strict=True):
            vars(log).update(saved)


@functools.cache
def _takes_index(step: Any) -> bool:
    parameters = list(inspect.signature(step).parameters.values())
    return len(parameters) > 2 or parameters[-1].kind is parameters[-1].VAR_POSITIONAL
