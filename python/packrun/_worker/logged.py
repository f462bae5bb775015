"""What a LightningModule logs, summed on the device."""

import dataclasses
import re
from typing import Any

import torch

from packrun._worker.errors import NotCapturableError
from packrun._worker.objects import SettingError
from packrun._worker.tensors import HOST, Tensors

_REDUCTIONS: dict[Any, str] = {
    **{name: name for name in ("mean", "sum", "max", "min")},
    **{"avg": "mean", torch.mean: "mean", torch.sum: "sum", torch.max: "max", torch.min: "min"},
    **{sum: "sum", max: "max", min: "min"},
}
_NOTHING = {"mean": 0.0, "sum": 0.0, "max": -torch.inf, "min": torch.inf}
# The loss that training_step() returns, unless it logs one.
RETURNED_LOSS = " loss"


@dataclasses.dataclass
class _Tally:
    """Of values that are logged together, and then a 1, which adds up to their weight."""

    latest: torch.Tensor
    total: torch.Tensor


class Log:
    """Of one phase."""

    def __init__(self) -> None:
        self.tallies: dict[tuple[str, tuple[str, ...]], _Tally] = {}
        self.metrics: dict[str, Any] = {}  # of torchmetrics
        self.of_steps: set[str] = set()  # for which Lightning keeps the latest value
        self.of_both: set[str] = set()  # for which it has NAME_step and NAME_epoch
        self._latest: dict[str, tuple[_Tally, int]] = {}  # steps may log a name in other company
        self._pending: dict[tuple[str, int], dict[str, torch.Tensor]] = {}

    def add(self, name: str, value: Any, weight: int, reduction: Any, device: torch.device) -> None:
        if isinstance(value, torch.nn.Module) and hasattr(value, "compute"):
            self.metrics[name] = value
            return
        how = _REDUCTIONS.get(reduction.lower() if isinstance(reduction, str) else reduction)
        if how is None:
            raise ValueError(f"self.log({name!r}) has a reduce_fx other than mean, sum, max or min")
        if not isinstance(value, torch.Tensor):
            value = torch.full((), float(value), dtype=torch.float32, device=device)
        if value.numel() != 1:
            raise ValueError(f"self.log({name!r}) got {value.numel()} numbers, and takes one")
        if value.device != device:
            value = (
                torch.full((), value.item(), device=device)
                if value.device == HOST
                else value.to(device)
            )
        key = how, weight if how == "mean" else 1
        if name in self._pending.get(key, ()):
            self.flush(device, is_capture=False)
        # A copy, since the step may go on with `loss += ...`.
        copy = value.detach().reshape(()).to(torch.float32, copy=name != RETURNED_LOSS)
        self._pending.setdefault(key, {})[name] = copy

    def flush(self, device: torch.device, is_capture: bool) -> None:
        """Two kernels take in all that a step has logged."""
        pending, self._pending = self._pending, {}
        for (how, weight), values in pending.items():
            key = how, tuple(values)
            if key not in self.tallies:
                if is_capture:
                    raise NotCapturableError("its steps do not all log the same names")
                total = torch.full(
                    (len(values) + 1,), _NOTHING[how], dtype=torch.float64, device=device
                )
                self.tallies[key] = _Tally(torch.ones_like(total, dtype=torch.float32), total)
            tally = self.tallies[key]
            self._latest.update((name, (tally, at)) for at, name in enumerate(values))
            torch.stack(list(values.values()), out=tally.latest[:-1])
            if how in ("mean", "sum"):
                tally.total.add_(tally.latest, alpha=weight)
            else:
                getattr(torch, f"{how}imum")(tally.total, tally.latest, out=tally.total)

    def values(self) -> dict[str, torch.Tensor]:
        """Over the epoch so far, on the host, by the names that were logged."""
        found: dict[str, float] = {}
        weights: dict[str, float] = {}
        for (how, names), tally in self.tallies.items():
            *totals, weight = tally.total.to(HOST).tolist()
            for name, total in zip(names, totals, strict=True) if weight != _NOTHING[how] else ():
                combine: Any = {"max": max, "min": min}.get(how, sum)
                found[name] = combine((total, found.get(name, _NOTHING[how])))
                if how == "mean":
                    weights[name] = weights.get(name, 0) + weight
        for name, metric in self.metrics.items():
            if metric._update_count > 0:
                value = metric.compute()
                if not isinstance(value, torch.Tensor) or value.numel() != 1:
                    raise SettingError(
                        "model",
                        f"the metric that it logs as `{name}` computes more than one number",
                    )
                found[name] = value.item()
        return {
            name: torch.tensor(total / weights.get(name, 1), dtype=torch.float64)
            for name, total in found.items()
        }

    def latest(self, is_within_epoch: bool) -> dict[str, torch.Tensor]:
        found = {}
        for name, (tally, at) in self._latest.items():
            if name in self.of_both:
                found[f"{name}_step"] = tally.latest[at].clone()
            if name in self.of_steps or (name in self.of_both and is_within_epoch):
                found[name] = tally.latest[at].clone()
        return found

    def reset(self) -> None:
        for (how, _), tally in self.tallies.items():
            tally.total.fill_(_NOTHING[how])
        for metric in self.metrics.values():
            metric.reset()


def as_columns(values: dict[str, torch.Tensor], split: str) -> Tensors:
    """`acc`, `val_acc` and `val/acc` in validation are all `val_acc`."""
    own = {"train": "train(ing)?", "val": "val(id|idation)?", "test": "test"}[split]
    names = {
        name: re.sub(r"\W", "_", name, flags=re.ASCII) for name in values if name != RETURNED_LOSS
    }
    stems = {name: re.sub(f"^{own}_(?=.)", "", word) for name, word in names.items()}
    if split != "train":  # a test_step() may only call validation_step()
        for name, stem in stems.items():
            shorter = re.sub("^(val|test)_(?=.)", "", stem)
            stems[name] = stem if shorter in stems.values() else shorter
    columns = Tensors()
    for name, stem in stems.items():
        if (column := f"{split}_{stem}") in columns:
            twin = next(other for other in stems if stems[other] == stem)
            raise SettingError(
                "model", f"it logs `{twin}` and `{name}`, which would both be the column `{column}`"
            )
        columns[column] = values[name]
    if RETURNED_LOSS in values:
        columns.setdefault("train_loss", values[RETURNED_LOSS])
    return columns
