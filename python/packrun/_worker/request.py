"""What the worker says of a job: see runner/worker/plugin_host/python_plugin.cpp."""

import dataclasses
from typing import Any


@dataclasses.dataclass
class Request:
    specs: dict[str, Any]  # of the groups that come from Python
    settings: dict[str, Any]  # packrun's own, by dotted key
    stated: list[str]  # those that are not at their defaults
    splits: dict[str, str]  # by phase: training, validation and scoring, if the job has them
    batches_per_pass: dict[str, int]
    batches: int  # of training, in all
    batch_size: int
    class_weights: list[float]  # if they are balanced, up to the last class that `train` has
    compiles: bool
    kind: str  # equal for jobs that one compilation serves, if their batches have the same shapes
    cache: str  # packrun's folder for this user; empty if there is none
    schedule_every: int  # steps, for packrun's own `schedule: step`
    fields: list[dict[str, Any]]  # the name, shape and kind of each field of a batch

    @property
    def trains(self) -> bool:
        return "training" in self.splits

    @property
    def main_split(self) -> str:
        return self.splits["training" if self.trains else "scoring"]

    @property
    def has_target(self) -> bool:
        return any(field["name"] == "y" for field in self.fields)

    @property
    def target_is_input(self) -> bool:
        return self.settings.get("dataset.target") == "input"

    @property
    def accumulate(self) -> int:
        return int(self.settings.get("accumulate", 1))

    def ends_step(self, batch: int) -> bool:
        per_pass = self.batches_per_pass["training"]
        return (batch % per_pass + 1) % self.accumulate == 0 or (batch + 1) % per_pass == 0

    def steps_in(self, batches: int) -> int:
        passes, rest = divmod(batches, self.batches_per_pass["training"])
        per_pass = -(-self.batches_per_pass["training"] // self.accumulate)
        return passes * per_pass + rest // self.accumulate
