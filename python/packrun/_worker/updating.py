"""Optimizers and schedules from Python."""

import contextlib
import dataclasses
import fnmatch
import inspect
import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.optim import Optimizer, lr_scheduler

from packrun._worker import objects
from packrun._worker.errors import NotCapturableError
from packrun._worker.host_state import HostState, same
from packrun._worker.objects import SettingError
from packrun._worker.request import Request

_BUILT_IN = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


@dataclasses.dataclass
class Schedule:
    scheduler: Any
    is_per_step: bool
    frequency: int = 1
    monitor: str | None = None  # the metric that it is given, at the end of an epoch
    is_strict: bool = True


def build_optimizer(request: Request, parameters: Mapping[str, torch.Tensor]) -> Optimizer:
    """`parameters` has a tied one under each of its names."""
    settings = request.settings
    rules: list[dict[str, Any]] = json.loads(settings.get("optimizer.groups", "[]"))
    groups: list[dict[str, Any]] = [
        {"params": [], **{key: rule[key] for key in rule if key != "match"}}
        for rule in [*rules, {}]
    ]
    for tensor in {id(each): each for each in parameters.values() if each.requires_grad}.values():
        names = [name for name, each in parameters.items() if each is tensor] if rules else []
        matching = (
            number
            for number, rule in enumerate(rules)
            if any(
                fnmatch.fnmatchcase(name, pattern) for name in names for pattern in rule["match"]
            )
        )
        groups[next(matching, -1)]["params"].append(tensor)
    given = [group for group in groups if group["params"]] if rules else groups[0]["params"]
    if "optimizer" not in request.specs:
        kind: Callable[..., Optimizer] = _BUILT_IN[settings["optimizer.name"]]
        keys = inspect.signature(kind).parameters
        own = {key: settings[f"optimizer.{key}"] for key in keys if f"optimizer.{key}" in settings}
        return kind(given, **own)
    optimizer: Optimizer = objects.build(request.specs["optimizer"], "optimizer", given)
    if not hasattr(optimizer, "param_groups"):
        raise SettingError(
            "optimizer.python", f"it returned a {type(optimizer).__name__}, not an optimizer"
        )
    return optimizer


def build_schedule(request: Request, optimizer: Optimizer, plateau: list[float]) -> Schedule | None:
    """`plateau` holds the factor of packrun's own schedule of that name."""
    settings = request.settings
    if "schedule" in request.specs:
        scheduler = objects.build(request.specs["schedule"], "schedule", optimizer)
        if not isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            return Schedule(scheduler, settings["schedule.every"] == "step")
        if "validation" not in request.splits:
            raise SettingError(
                "schedule", "it follows the job's validations, and there is no `val` split"
            )
        return Schedule(
            scheduler, False, monitor="val_loss" if scheduler.mode == "min" else "val_accuracy"
        )
    name, warmup = settings["schedule.name"], settings["schedule.warmup_steps"]
    total = request.steps_in(request.batches)

    def factor(step: int) -> float:
        """As Schedule::factor() in the worker."""
        warmth = (step + 1) / warmup if step < warmup else 1.0
        if name == "step":
            return warmth * math.pow(settings["schedule.gamma"], step // request.schedule_every)
        if name in ("cosine", "linear") and step > warmup:
            progress = (step - warmup) / (total - warmup)
            return 1 - progress if name == "linear" else (1 + math.cos(math.pi * progress)) / 2
        return warmth * plateau[0]

    is_constant = name == "constant" and warmup == 0
    return None if is_constant else Schedule(lr_scheduler.LambdaLR(optimizer, factor), True)


def make_capturable(optimizer: Optimizer, cycles_beta: bool) -> bool:
    """Returns whether it then takes its learning rate as a tensor."""
    for group in optimizer.param_groups:
        parameters = group["params"]
        is_on_gpu = all(each.is_cuda for each in parameters)
        if "capturable" in group and is_on_gpu:
            group["capturable"] = True
        if cycles_beta and "fused" in group:
            group["fused"] = group["foreach"] = False  # the others take no tensor for it
        elif (
            type(optimizer) in _BUILT_IN.values()
            and not group["differentiable"]
            and all(each.is_floating_point() for each in parameters)
        ):
            group["fused"], group["foreach"] = True, None
    return all(each.get("fused") or each.get("capturable") for each in optimizer.param_groups)


def _step_scheduler(scheduler: Any, metric: Any) -> None:
    scheduler.step(*(() if metric is None else (metric,)))


def _put_back(saved: list[tuple[dict[str, Any], str, Any]]) -> None:
    while saved:
        group, key, value = saved.pop()
        group[key] = value


class Updater:
    """Steps a job's schedules. For replays, it puts their values in a table on the device."""

    def __init__(
        self,
        request: Request,
        optimizers: list[Optimizer],
        schedules: list[Schedule],
        is_automatic: bool = True,
    ) -> None:
        self.optimizers = optimizers
        self.schedules = schedules
        self.step_scheduler: Callable[[Any, Any], None] = _step_scheduler
        self._request = request
        self._automatic = [each for each in schedules if is_automatic and each.monitor is None]
        self._varying: list[tuple[dict[str, Any], str]] = []
        self._saved: list[tuple[dict[str, Any], str, Any]] = []  # while tensors stand in for them
        self._replays = False
        self._table = self._row = self._cursor = torch.empty(0)
        for optimizer in optimizers:
            optimizer._opt_called = True  # type: ignore[attr-defined]  # though perhaps by a replay

    def move_rates_to(self, device: torch.device, replays: bool) -> None:
        """Also for eager steps, so that a job's bits do not depend on whether it is captured."""
        self._replays = replays
        for optimizer in self.optimizers:
            own = [
                each.scheduler
                for each in self.schedules
                if getattr(each.scheduler, "optimizer", None) is optimizer
            ]
            cycles = any(getattr(each, "cycle_momentum", False) for each in own)
            has_betas = "betas" in optimizer.defaults
            takes_tensors = make_capturable(optimizer, cycles and has_betas)
            for group in optimizer.param_groups if takes_tensors and own else ():
                self._varying.append((group, "lr"))
                scales_buffer = type(optimizer) in (torch.optim.SGD, torch.optim.RMSprop)
                if cycles and (has_betas or (scales_buffer and not group.get("nesterov"))):
                    self._varying.append((group, "betas" if has_betas else "momentum"))
            if not replays:
                optimizer.register_step_post_hook(lambda *_, saved=self._saved: _put_back(saved))
        is_per_step = replays and any(each.is_per_step for each in self._automatic)
        rows = (
            min(self._request.batches, self._request.batches_per_pass["training"])
            if is_per_step
            else 1
        )
        self._table = torch.zeros(rows, len(self._varying), dtype=torch.float32, device=device)
        self._row = self._table[:1].clone() if is_per_step else self._table
        self._cursor = torch.zeros(1, dtype=torch.int64, device=device)

    def tensors(self) -> list[torch.Tensor]:
        return [self._cursor] if self._varying else []

    def advance(self, batch: int, within_epoch: bool = False) -> bool:
        """After that batch. Returns whether a schedule of epochs took a step."""
        epoch, index = divmod(batch, self._request.batches_per_pass["training"])
        is_last = index + 1 == self._request.batches_per_pass["training"] and not within_epoch
        has_stepped = False
        for each in self._automatic:
            if (
                each.is_per_step
                and self._request.ends_step(batch)
                and (index + 1) % each.frequency == 0
            ):
                self.step_scheduler(each.scheduler, None)
            elif not each.is_per_step and is_last and (epoch + 1) % each.frequency == 0:
                self.step_scheduler(each.scheduler, None)
                has_stepped = True
        return has_stepped

    def _values(self) -> list[float]:
        return [
            float(group[key][0] if key == "betas" else group[key]) for group, key in self._varying
        ]

    def _constants(self) -> tuple[Any, ...]:
        varying = {(id(group), key) for group, key in self._varying}
        groups = [group for each in self.optimizers for group in each.param_groups]
        return tuple(
            group[key] for group in groups for key in group if (id(group), key) not in varying
        )

    def plan(self, first: int, end: int) -> None:
        """Before the batches from `first` to `end` of one epoch, if any may be replayed."""
        rows = [self._values()]
        if any(each.is_per_step for each in self._automatic):
            before = HostState(
                {"": ([each.scheduler for each in self._automatic], self.optimizers)}
            )
            constants = self._constants()
            for batch in range(first, end - 1):
                self.advance(batch, within_epoch=True)
                rows.append(self._values())
                if not same(self._constants(), constants):
                    before.undo()
                    raise NotCapturableError(
                        "its schedule changes at each step a number that its optimizer "
                        "keeps on the host"
                    )
            before.undo()
        if self._varying:
            self._table[: len(rows)].copy_(
                torch.tensor(rows, dtype=torch.float32), non_blocking=True
            )
            self._cursor.zero_()

    def _put_tensors(self) -> None:
        self._saved += [(group, key, group[key]) for group, key in self._varying]
        for (group, key, value), tensor in zip(self._saved, self._row[0], strict=True):
            # The buffer is scaled beforehand, since no optimizer takes a tensor for its momentum.
            group[key] = (
                (tensor, value[1]) if key == "betas" else 1.0 if key == "momentum" else tensor
            )

    @contextlib.contextmanager
    def rates_on_device(self) -> Iterator[None]:
        """Around one batch of training."""
        if not self._varying or not self._replays:
            yield
            return
        if self._row is not self._table:
            torch.index_select(self._table, 0, self._cursor % len(self._table), out=self._row)
            self._cursor += 1
        version = self._row._version
        self._put_tensors()
        put = [group[key] for group, key in self._varying]
        schedulers = [
            each.scheduler for each in self.schedules if hasattr(each.scheduler, "_last_lr")
        ]
        last_rates = [each._last_lr for each in schedulers]
        for each in schedulers:
            each._last_lr = [group["lr"] for group in each.optimizer.param_groups]
        try:
            yield
            is_changed = any(
                group[key] is not each
                for (group, key), each in zip(self._varying, put, strict=True)
            )
        finally:
            _put_back(self._saved)
            for each, rates in zip(schedulers, last_rates, strict=True):
                each._last_lr = rates
        if is_changed or self._row._version != version:
            raise NotCapturableError("its step changes the learning rate")

    def before_step(self, optimizer: Optimizer) -> None:
        """When the gradients are there."""
        if self._varying and not self._replays:
            _put_back(self._saved)
            self._row.copy_(torch.tensor([self._values()], dtype=torch.float32), non_blocking=True)
            self._put_tensors()
        for (group, key), tensor in zip(
            self._varying, self._row[0] if self._varying else (), strict=True
        ):
            if key == "momentum" and any(group is each for each in optimizer.param_groups):
                states = [
                    optimizer.state.get(each, {})
                    for each in group["params"]
                    if each.grad is not None
                ]
                if buffers := [
                    each["momentum_buffer"]
                    for each in states
                    if each.get("momentum_buffer") is not None
                ]:
                    torch._foreach_mul_(buffers, tensor)

    def after_restoring(self) -> None:
        """The state may come from a job that ran in the other way."""
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                for parameter in (
                    group["params"] if group.get("fused") or group.get("capturable") else ()
                ):
                    state = optimizer.state.get(parameter, {})
                    if isinstance(state.get("step"), torch.Tensor):
                        state["step"] = state["step"].to(parameter.device, torch.float32)


class Average:
    """For `ema`."""

    def __init__(self, tensors: list[torch.Tensor], decay: float) -> None:
        self._live = [
            each
            for each in {id(each): each for each in tensors}.values()
            if each.is_floating_point() or each.is_complex()
        ]
        self.other = [each.detach().clone() for each in self._live]
        self._share = 1 - decay

    @torch.no_grad()
    def update(self) -> None:
        torch._foreach_lerp_(self.other, self._live, self._share)

    @torch.no_grad()
    def swap(self) -> None:
        for live, other in zip(self._live, self.other, strict=True):
            held = live.clone()
            live.copy_(other)
            other.copy_(held)
