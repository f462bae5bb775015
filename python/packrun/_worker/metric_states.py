"""Lets the objects of torchmetrics be updated by replays."""

import functools
import sys
from typing import Any

import torch


def _weigh_out_nans(metric: Any, values: torch.Tensor, weights: torch.Tensor) -> Any:
    """As MeanMetric leaves them out, but without asking the device whether there are any."""
    is_nan = values.isnan() | weights.isnan()
    return tuple(each.to(metric.dtype).masked_fill(is_nan, 0) for each in (values, weights))


class MetricStates:
    """An update makes new tensors of a metric's states. This copies them back into the old."""

    def __init__(self, module: torch.nn.Module) -> None:
        package = sys.modules.get("torchmetrics")
        self._metrics: list[Any] = [
            each for each in module.modules() if package and isinstance(each, package.Metric)
        ]
        self._homes: dict[tuple[int, str], torch.Tensor] = {}
        self._updates: dict[str, list[int]] = {}  # in a batch of each phase
        self._counts: list[int] = []
        for metric in self._metrics:
            if getattr(metric, "validate_args", False):
                metric.validate_args = False  # which waits for the device; `validate` has tried it
            if (
                package
                and type(metric) is package.MeanMetric
                and metric.nan_strategy in ("warn", "ignore")
            ):
                metric._cast_and_nan_check_input = functools.partial(_weigh_out_nans, metric)

    def pin(self) -> None:
        for metric in self._metrics:
            for name in metric._defaults:
                state = getattr(metric, name)
                home = self._homes.get((id(metric), name))
                if not isinstance(state, torch.Tensor) or state is home:
                    continue
                if home is None or (home.shape, home.dtype) != (state.shape, state.dtype):
                    home = self._homes[id(metric), name] = state.detach().clone()
                else:
                    home.copy_(state.detach())
                setattr(metric, name, home)

    def before_batch(self) -> None:
        self._counts = [metric._update_count for metric in self._metrics]

    def after_batch(self, phase: str, is_capture: bool) -> None:
        self.pin()
        pairs = list(zip(self._metrics, self._counts, strict=True))
        self._updates[phase] = [metric._update_count - count for metric, count in pairs]
        for metric, count in pairs if is_capture else ():
            metric._update_count = count

    def count_replays(self, phase: str, batches: int) -> None:
        for metric, updates in zip(self._metrics, self._updates.get(phase, ()), strict=False):
            if updates:
                metric._update_count += updates * batches
                metric._computed = None
