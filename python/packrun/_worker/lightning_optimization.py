"""A LightningModule's automatic or manual optimization."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch

from packrun._worker import gradients
from packrun._worker.context import as_if_capturing
from packrun._worker.errors import NotCapturableError
from packrun._worker.objects import SettingError
from packrun._worker.trainer import BatchIndex
from packrun._worker.updating import Updater

if TYPE_CHECKING:
    from packrun._worker.lightning_job import LightningJob


def clip_gradients(
    optimizer: Any,
    gradient_clip_val: float | None = None,
    gradient_clip_algorithm: str | None = None,
) -> None:
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    if gradient_clip_val and gradient_clip_algorithm == "value":
        torch.nn.utils.clip_grad_value_(parameters, gradient_clip_val)
    elif gradient_clip_val:
        torch.nn.utils.clip_grad_norm_(parameters, gradient_clip_val)


class ManualOptimizer:
    """As LightningOptimizer."""

    def __init__(self, optimizer: torch.optim.Optimizer, job: "LightningJob") -> None:
        self.optimizer = optimizer
        self._job = job

    def __getattr__(self, name: str) -> Any:
        return getattr(self.optimizer, name)

    def step(self, closure: Callable[[], Any] | None = None, **keywords: Any) -> Any:
        def prepare() -> Any:
            with as_if_capturing(self._job.pretends_to_capture):
                loss = closure() if closure else None
            self._job.optimization.before_optimizer_step(self.optimizer)
            return loss

        with as_if_capturing(False):
            result = self.optimizer.step(closure=prepare, **keywords)
        self._job.optimizer_steps += 1
        return result

    @contextlib.contextmanager
    def toggle_model(self, sync_grad: bool = True) -> Iterator[None]:
        self._job.module.toggle_optimizer(self.optimizer)
        yield
        self._job.module.untoggle_optimizer(self.optimizer)


class Optimization:
    """Lightning clears the gradients after the next forward pass. Where a job is replayed, they are
    either cleared as the step ends, which no code must notice, or copied to a fixed place."""

    def __init__(self, job: "LightningJob") -> None:
        self._job = job
        self._module = job.module
        self._request = job.request
        self.kept = gradients.Kept()
        self.lacks_gradients = False  # which the last step would have left for the next
        self._has_cleared_early = False

    @property
    def _updater(self) -> Updater:
        assert self._job.updater is not None
        return self._job.updater

    @functools.cached_property
    def _clears_its_own(self) -> bool:
        hooks = "optimizer_zero_grad", "on_validation_model_zero_grad"
        return not self._module.automatic_optimization or any(map(self._job.overrides, hooks))

    def between_steps(self) -> contextlib.AbstractContextManager[None]:
        return gradients.refusing_reads() if self._has_cleared_early else contextlib.nullcontext()

    def note_steps(self) -> None:
        """After any of training, also if they were replays."""
        self._has_cleared_early = self._job.replays and not self._clears_its_own

    def backward(self, loss: torch.Tensor, *args: Any, **keywords: Any) -> None:
        self._job.hook("on_before_backward", loss)
        self._module.backward(loss, *args, **keywords)
        self._job.hook("on_after_backward")

    def before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._job.hook("on_before_optimizer_step", optimizer)
        if self._module.automatic_optimization:
            most = self._request.settings.get("clip_grad_norm")
            if self._job.overrides("configure_gradient_clipping"):
                self._module.configure_gradient_clipping(
                    optimizer, gradient_clip_val=most, gradient_clip_algorithm=None
                )
            else:
                self._job.clip(optimizer)
        self._updater.before_step(optimizer)

    def before_validation(self) -> None:
        """Lightning drops the gradients, also those that a manual step has left for the next."""
        if self._job.zeroes_in_place:
            return
        self._has_cleared_early = False
        present = [each for each in self._module.parameters() if each.grad is not None]
        if self._job.overrides("on_validation_model_zero_grad"):
            self._job.hook("on_validation_model_zero_grad")
        elif present:
            self._module.zero_grad()
        # If every batch is validated, all find the same.
        validations = self._job.batch // self._request.batches_per_pass["validation"] + 1
        if self._job.progress.scheduled != validations and any(
            each.grad is None for each in present
        ):
            self.lacks_gradients = True
            self._job.unsure.add("training")

    @contextlib.contextmanager
    def noting_schedule_reads(self) -> Iterator[None]:
        """Around any step. A scheduler's count of steps tells as much as `global_step`."""
        job = self._job

        def read(count: int) -> int:
            job.note_position("its scheduler's count of steps")
            return count

        is_automatic = job.replays and self._module.automatic_optimization
        counts = [
            (attributes, name, attributes[name])
            for each in (job.updater.schedules if job.updater and is_automatic else ())
            for attributes in [vars(each.scheduler)]
            for name in ("last_epoch", "_step_count")
            if each.is_per_step and name in attributes
        ]
        for attributes, name, count in counts:
            attributes[name] = BatchIndex(functools.partial(read, count))
        try:
            yield
        finally:
            for attributes, name, count in counts:
                if type(attributes[name]) is BatchIndex:
                    attributes[name] = count

    def step_plateaus(self) -> None:
        job = self._job
        for each in self._updater.schedules if self._module.automatic_optimization else ():
            if each.monitor is None or (job.progress.epoch + 1) % each.frequency:
                continue
            known = job.read_callback_metrics()
            if each.monitor in known:
                self._updater.step_scheduler(each.scheduler, known[each.monitor])
                job.unsure.add("training")
            elif each.is_strict:
                raise SettingError(
                    "model",
                    f"its scheduler follows `{each.monitor}`, "
                    f"and it has logged only {sorted(known)}",
                )

    def _train_automatically(self, batch: Any, index: Any, early: contextlib.ExitStack) -> Any:
        optimizer, request = self._updater.optimizers[0], self._request
        result: list[Any] = [None]

        def zero() -> None:
            self._job.hook("on_before_zero_grad", optimizer)
            early.close()
            if self._job.overrides("optimizer_zero_grad"):
                self._job.hook("optimizer_zero_grad", self._job.read_epoch(), index, optimizer)
            elif not self._job.zeroes_in_place:
                optimizer.zero_grad()
            elif self._job.zeroed.is_written():
                raise NotCapturableError("it accumulates gradients, and its step calls backward()")

        def closure() -> Any:
            output = self._job.call_step("training_step", batch, index)
            loss = output.get("loss") if isinstance(output, Mapping) else output
            if loss is None and isinstance(output, Mapping):
                raise SettingError("model", "training_step() returned a mapping without `loss`")
            if request.ends_step(self._job.batch - 1):
                zero()
            if loss is not None:
                self._job.log_loss(loss)
                loss = loss / request.accumulate if request.accumulate > 1 else loss
                self.backward(loss)
                result[0] = {
                    **(output if isinstance(output, Mapping) else {}),
                    "loss": loss.detach(),
                }
            self._job.zeroed.drop_unused()
            if request.ends_step(self._job.batch):
                self.before_optimizer_step(optimizer)
            return loss

        if not request.ends_step(self._job.batch):
            closure()
            return result[0]
        if self._job.overrides("optimizer_step"):
            self._module.optimizer_step(self._job.read_epoch(), index, optimizer, closure)
        else:
            optimizer.step(closure=closure)
        self._job.optimizer_steps += 1
        self._job.after_update()
        return result[0]

    def train(self, batch: Any, index: Any) -> None:
        job, is_automatic = self._job, self._module.automatic_optimization
        # The first batch of a step is replayed from the graph of the next ones.
        if job.zeroes_in_place and (self._clears_its_own or job.overrides("on_before_zero_grad")):
            raise NotCapturableError(
                "it accumulates gradients, and has a hook where they are zeroed"
            )
        self.note_steps()
        with self._updater.rates_on_device(), contextlib.ExitStack() as early:
            if self._request.ends_step(job.batch - 1):
                early.enter_context(self.between_steps())
            if job.hook("on_train_batch_start", batch, index) == -1:
                raise SettingError(
                    "model",
                    "packrun cannot skip the rest of an epoch, as on_train_batch_start() asks",
                )
            output = (
                self._train_automatically(batch, index, early)
                if is_automatic
                else job.call_step("training_step", batch, index)
            )
            if not job.replays:
                job.catch_up(job.batch + 1)
            job.hook("on_train_batch_end", output, batch, index)
        if not is_automatic and isinstance(
            loss := output.get("loss") if isinstance(output, Mapping) else output, torch.Tensor
        ):
            job.log_loss(loss)
        if job.replays and not self._clears_its_own and self._request.ends_step(job.batch):
            self._updater.optimizers[0].zero_grad(set_to_none=not job.zeroes_in_place)
        if job.replays and not job.zeroes_in_place:
            self.kept.take(self._module.parameters())
