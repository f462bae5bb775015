"""One batch of a LightningModule's training, with automatic or manual optimization."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch

from packrun._worker.context import as_if_capturing
from packrun._worker.objects import SettingError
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
    def __init__(self, job: "LightningJob") -> None:
        self._job = job
        self._module = job.module
        self._request = job.request
        self._gradients: dict[int, torch.Tensor] = {}

    @property
    def _updater(self) -> Updater:
        assert self._job.updater is not None
        return self._job.updater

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
        if self._job.overrides("on_validation_model_zero_grad"):
            self._job.hook("on_validation_model_zero_grad")
        elif not self._zeroes_last and any(
            each.grad is not None for each in self._module.parameters()
        ):
            self._module.zero_grad()
            self._job.unsure.add("training")

    @property
    def _zeroes_last(self) -> bool:
        """Graphs need the gradients that they add to where they were."""
        return self._job.replays and self._request.accumulate > 1

    def kept_gradients(self) -> list[torch.Tensor]:
        return list(self._gradients.values())

    def _keep_gradients_in_place(self) -> None:
        """A graph's own would be lost to the next graph, and to the hooks."""
        kept = [
            each
            for each in self._module.parameters()
            if each.grad is not None and each.grad is not self._gradients.get(id(each))
        ]
        for each in kept:
            if id(each) not in self._gradients:
                self._gradients[id(each)] = each.grad.clone()
        if kept:
            torch._foreach_copy_(
                [self._gradients[id(each)] for each in kept], [each.grad for each in kept]
            )
        for each in kept:
            each.grad = self._gradients[id(each)]

    def _train_automatically(self, batch: Any, index: Any) -> Any:
        optimizer, request = self._updater.optimizers[0], self._request
        result: list[Any] = [None]
        is_first = self._job.batch == 0 or request.ends_step(self._job.batch - 1)

        def zero(set_to_none: bool) -> None:
            self._job.hook("on_before_zero_grad", optimizer)
            if not self._job.overrides("optimizer_zero_grad") or not set_to_none:
                optimizer.zero_grad(set_to_none=set_to_none)
            else:
                self._job.hook("optimizer_zero_grad", self._job.read_epoch(), index, optimizer)

        def closure() -> Any:
            output = self._job.call_step("training_step", batch, index)
            loss = output.get("loss") if isinstance(output, Mapping) else output
            if loss is None and isinstance(output, Mapping):
                raise SettingError("model", "training_step() returned a mapping without `loss`")
            if is_first and not self._zeroes_last:
                zero(set_to_none=True)
            if loss is not None:
                self._job.log_loss(loss)
                loss = loss / request.accumulate if request.accumulate > 1 else loss
                self.backward(loss)
                result[0] = {
                    **(output if isinstance(output, Mapping) else {}),
                    "loss": loss.detach(),
                }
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
        if self._zeroes_last:
            zero(set_to_none=False)
        return result[0]

    def train(self, batch: Any, index: Any) -> None:
        is_automatic = self._module.automatic_optimization
        with self._updater.rates_on_device():
            if self._job.hook("on_train_batch_start", batch, index) == -1:
                raise SettingError(
                    "model",
                    "packrun cannot skip the rest of an epoch, as on_train_batch_start() asks",
                )
            output = (
                self._train_automatically(batch, index)
                if is_automatic
                else self._job.call_step("training_step", batch, index)
            )
            if not self._job.replays:
                self._job.catch_up(self._job.batch + 1)
            self._job.hook("on_train_batch_end", output, batch, index)
        if not is_automatic and isinstance(
            loss := output.get("loss") if isinstance(output, Mapping) else output, torch.Tensor
        ):
            self._job.log_loss(loss)
        if (
            self._job.replays
            and is_automatic
            and self._request.accumulate == 1
            and not self._job.overrides("on_train_epoch_end")
        ):
            self._module.zero_grad()
        elif self._job.replays and self._request.accumulate == 1:
            self._keep_gradients_in_place()
