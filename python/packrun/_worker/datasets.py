"""A job's `dataset`, when it comes from Python. Each split is read once to learn what it is.

Samples that are tensors of one shape become the worker's fields. If reading them draws no random
numbers and repeats, the worker keeps them; else they stream. Other batches stay whole.
"""

import collections
import concurrent.futures
import contextlib
import re
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from packrun._worker import batches, objects, sources
from packrun._worker.batches import WHOLE, Codec, Extent
from packrun._worker.context import Context, seed_all
from packrun._worker.objects import SettingError
from packrun._worker.pool import Pool, Process, cores
from packrun._worker.splits import Split, Survey
from packrun._worker.tensors import Tensors, dumps, leaves, map_leaves, moved

_SPLITS = ("train", "val", "test")
_OTHER_NAMES = {"validation": "val", "valid": "val"}
_CHUNK = 256
_MOST_KEPT_BYTES = 2 << 30
_SECONDS_WORTH_A_POOL = 0.3


def overrides(given: Any, method: str) -> bool:
    """Whether it has the method, and not just from Lightning's base classes."""
    owner = next((kind for kind in type(given).__mro__ if method in vars(kind)), None)
    is_own = owner is not None and not re.match(
        r"(lightning\.pytorch|pytorch_lightning)\.core\.", owner.__module__
    )
    return is_own or method in getattr(given, "__dict__", {})


def _from_data_module(module: Any, wanted: list[str]) -> dict[str, Any]:
    for hook in ("transfer_batch_to_device", "on_before_batch_transfer"):
        if overrides(module, hook):
            raise SettingError(
                "dataset",
                f"packrun does not run `{hook}`: use a `collate_fn` or `on_after_batch_transfer`",
            )
    names = [name for name in wanted if overrides(module, f"{name}_dataloader")]
    getattr(module, "prepare_data", lambda: None)()
    stages = ["fit"] if "train" in names else ["validate"] if "val" in names else []
    loaders = {}
    for stage in stages + ["test"] * ("test" in names):
        if hasattr(module, "setup"):
            module.setup(stage=stage)
        for name in names:
            if (name == "test") == (stage == "test"):
                loaders[name] = getattr(module, f"{name}_dataloader")()
    return {
        name: each[0] if isinstance(each, list | tuple) and len(each) == 1 else each
        for name, each in loaders.items()
    }


class Reader:
    """One job's batches of a split. Any thread may read, but a stream only in order."""

    key = "dataset"

    def __init__(self, data: "Data", split: Split) -> None:
        self._data, self._split = data, split
        self._own: Process | None = None
        self._lock = threading.Lock()

    def call(self, method: str, *arguments: Any) -> Any:
        split, pool = self._split, self._data.pool
        assert pool is not None
        if method != "measure":
            arguments = ((split.count, split.is_endless), *arguments)
        if not split.is_stream:
            with pool.borrow() as process:
                return process.call(split.name, method, *arguments)
        with self._lock:
            self._own = self._own or pool.start()
            return self._own.call(split.name, method, *arguments)

    def read(self, tensors: dict[str, torch.Tensor], seed: int, epoch: int) -> Tensors:
        positions = tensors["positions"].tolist()
        batch = self.call("read", positions, seed, epoch)
        data, split = self._data, self._split
        if data.is_whole:
            rows = batches.rows_of(batch) if split.is_batched else len(positions)
            fields = Tensors({WHOLE: batches.carrier(batch, rows)})
            if data.codec.has_target and "y" in data.templates[split.name]:
                fields["y"] = data.codec.encode({"y": batches.split_target(batch)[1]})["y"]
            return fields
        found = batches.take_apart(batch, len(positions))
        if found is None or found[0] != data.templates[split.name]:
            raise SettingError(
                f"dataset.{split.name}",
                f"a batch of epoch {epoch + 1} has other shapes or types than all of the first did",
            )
        return Tensors(data.codec.encode(found[1]))

    def close(self) -> None:
        if self._own is not None:
            self._own.connection.close()


class Data:
    key = "dataset"

    def __init__(
        self, spec: dict[str, Any], wanted: list[str], is_exact: bool, ignored_label: int
    ) -> None:
        self.pool: Pool | None = None
        self.module: Any = None  # a LightningDataModule
        self.is_whole = False
        self.templates: dict[str, Any] = {}
        self.spec = spec
        self._ignored_label = ignored_label
        self._kept: dict[str, dict[str, torch.Tensor]] = {}
        self._is_fixed: dict[str, bool] = {}
        self._extents: dict[str, Extent] = collections.defaultdict(Extent)
        parts = (
            {"dataset": spec}
            if "python" in spec
            else {f"dataset.{name}": spec[name] for name in _SPLITS if name in spec}
        )
        self.context = Context(parts)
        with self.context.entered():
            with sources.watching(spec):
                given = self._build(wanted)
            self.splits = {name: Split(name, each) for name, each in given.items()}
            if any(split.whole_tensors() is None for split in self.splits.values()):
                self.pool = Pool(self.splits)
        self._readers = {name: Reader(self, split) for name, split in self.splits.items()}
        try:
            self._survey()
        except BaseException:
            self.close()
            raise
        self.codec = Codec(self._extents, is_exact and not self.is_whole)
        if self.is_whole and "y" in self._extents:
            self.codec.has_target = self._extents["y"].is_finite
        first = next(iter(self.splits), None)
        self.has_any_target = (
            first is not None and batches.split_target(self.example(first, 2))[1] is not None
        )
        if all(self._is_fixed.values()) and self._kept.keys() == self.splits.keys():
            self.close()

    def _build(self, wanted: list[str]) -> dict[str, Any]:
        spec = self.spec
        if "python" not in spec:
            given = {}
            for name in filter(spec.__contains__, wanted):
                seed_all(0)
                given[name] = objects.build(spec[name], f"dataset.{name}")
            return given
        seed_all(0)  # so that a random_split() is the same for every job
        whole = objects.build(spec, "dataset")
        if any(hasattr(whole, f"{name}_dataloader") for name in _SPLITS):
            self.module = whole
            return _from_data_module(whole, wanted)
        if isinstance(whole, tuple | list) and len(whole) in (2, 3):
            # Scripts return (train, val) as often as (train, test), and only `val` may choose.
            named = ", ".join(f'"{name}": {name}_loader' for name in _SPLITS[: len(whole)])
            raise SettingError(
                "dataset.python",
                f"it returned a {type(whole).__name__} of {len(whole)}, which does not say which "
                f"is `val` and which `test`. Name them, as in: return {{{named}}}",
            )
        if not isinstance(whole, Mapping):
            raise SettingError(
                "dataset.python",
                f"it returned a {type(whole).__name__}, and must return a mapping of `train`, "
                "`val` and `test`, or a LightningDataModule. Name a single split as "
                "`dataset.train` or `dataset.test`",
            )
        given = {_OTHER_NAMES.get(name, str(name)): each for name, each in whole.items()}
        if not given.keys() <= set(_SPLITS) or len(given) < len(whole):
            raise SettingError(
                "dataset.python",
                f"its splits are {list(whole)}, and must be among `train`, `val` and `test`",
            )
        return {name: given[name] for name in wanted if given.get(name) is not None}

    def _surveys(self, split: Split, method: str) -> Iterator[Survey]:
        def survey(first: int, seed: int = 0) -> Survey:
            positions = range(first, min(split.count, first + _CHUNK))
            found: Survey = self._readers[split.name].call(method, positions, seed)
            return found

        # Randomness that packrun cannot see still shows in a second reading.
        again = survey(0, seed=1) if method == "survey" else None
        started = time.monotonic()
        first = survey(0)
        first.is_fixed &= again is not None and dumps(again.tensors) == dumps(first.tensors)
        is_slow = (time.monotonic() - started) * split.count / _CHUNK > _SECONDS_WORTH_A_POOL
        yield first
        threads = cores() if is_slow and not split.is_stream else 1
        starts = range(_CHUNK, split.count, _CHUNK)
        with concurrent.futures.ThreadPoolExecutor(threads) as executor:
            for at in range(0, len(starts), 4 * threads):
                yield from executor.map(survey, starts[at : at + 4 * threads])

    def _take_in(self, split: Split, surveys: Iterator[Survey]) -> bool:
        """False if its samples cannot be taken apart, or differ in shape."""
        name, pieces, size = split.name, [], 0
        self._is_fixed[name] = not split.is_endless and not self.is_whole
        for found in surveys:
            if found.template is None:
                return False
            if self.templates.setdefault(name, found.template) != found.template:
                if not self.is_whole:
                    return False
                self.templates[name] = {WHOLE: ()}
            self._is_fixed[name] &= found.is_fixed
            for field, tensor in found.tensors.items():
                self._extents[field].add(tensor, self._ignored_label)
                size += tensor.nbytes
            pieces.append(found.tensors)
            if size > _MOST_KEPT_BYTES and len(pieces) > 1 and not self.is_whole:
                pieces.clear()
        if size <= _MOST_KEPT_BYTES or self.is_whole or self.pool is None:
            fields = self.templates[name] if self.is_whole else pieces[0]
            self._kept[name] = {
                field: torch.cat([each[field] for each in pieces])
                if pieces[1:]
                else pieces[0][field]
                for field in fields
            }
        elif split.is_stream:
            self._is_fixed[name] = False
        return True

    def _take_apart(self, split: Split) -> bool:
        if split.is_batched:
            return False
        if self.pool is not None:
            return self._take_in(split, self._surveys(split, "survey"))
        found = batches.take_apart(split.whole_tensors(), split.count)
        return self._take_in(split, iter([Survey(*found, is_fixed=True) if found else Survey()]))

    def _have_one_shape(self) -> bool:
        fields: dict[str, set[Any]] = collections.defaultdict(set)
        for template in self.templates.values():
            map_leaves(template, lambda field: fields[field.name].add(field))
        inputs = {tuple(sorted(set(each) - {"y"})) for each in self._field_names().values()}
        return len(inputs) <= 1 and all(len(each) == 1 for each in fields.values())

    def _field_names(self) -> dict[str, list[str]]:
        return {
            name: [field.name for field in leaves(template)]
            for name, template in self.templates.items()
        }

    def _survey(self) -> None:
        for name, split in list(self.splits.items()):
            length = (
                self._readers[name].call("measure") if self.pool else (len(split.dataset), False)
            )
            split.count, split.is_endless = length
            if split.count == 0:
                raise SettingError(f"dataset.{name}", f"`{name}` has no samples")
        if all(map(self._take_apart, self.splits.values())) and self._have_one_shape():
            return
        self.is_whole = True
        for found in (self.templates, self._kept, self._extents):
            found.clear()
        if self.pool is None:
            with self.context.entered():
                self.pool = Pool(self.splits)
        for split in self.splits.values():
            if split.is_batched:
                first = batches.hashes_of([self.example(split.name, 1)]).tolist()
                hashes = batches.hashes_of((first, at) for at in range(split.count))
                self._take_in(split, iter([Survey({WHOLE: ()}, {WHOLE: hashes})]))
            else:
                self._take_in(split, self._surveys(split, "summarise"))
        # The worker's own loss needs a target of one shape in every split.
        if len({str(each.get("y")) for each in self.templates.values()}) > 1:
            for name in self.splits:
                self.templates[name] = {WHOLE: ()}
        if all("y" not in each for each in self.templates.values()):
            self._extents.pop("y", None)

    def describe(self) -> dict[str, Any]:
        target = self._extents.get("y") if self.codec.has_target else None
        return {
            "is_whole": self.is_whole,
            "layout": repr(list(self.templates.values())),
            "target": "" if target is None else "classes" if target.are_labels else "values",
            "files": sources.files_of(self.spec),
            "splits": {
                name: {
                    "count": split.count,
                    "streams": not self._is_fixed[name],
                    "batch_size": split.batch_size,
                    "shuffles": split.shuffles,
                    "drops_last": split.drops_last,
                    "is_batched": split.is_batched,
                    "is_endless": split.is_endless,
                    "is_sequential": split.is_stream and not self._is_fixed[name],
                    "is_sampled": split.sampler is not None,
                }
                for name, split in self.splits.items()
            },
        }

    def read(self, tensors: dict[str, torch.Tensor], split: str) -> Tensors:
        """Samples as the first reading had them, for the worker to check, measure and keep."""
        positions = tensors["positions"]
        if split not in self._kept:
            return self._readers[split].read(tensors, 0, 0)
        kept = self._kept[split]
        if not self.is_whole:
            return Tensors(self.codec.encode({name: kept[name][positions] for name in kept}))
        fields = Tensors({WHOLE: kept[WHOLE][positions]})
        if self.codec.has_target:
            fields |= self.codec.encode({"y": kept["y"][positions]})
        return fields

    def count_labels(self, tensors: dict[str, torch.Tensor]) -> list[int]:
        """By class, in those samples of `train`, for targets that differ in shape."""
        counts: collections.Counter[int] = collections.Counter()
        with contextlib.closing(self.reader("train")) as reader:
            # A batch sampler's batches can only be read one by one.
            for positions in tensors["positions"].split(
                1 if self.splits["train"].is_batched else _CHUNK
            ):
                counts += reader.call("count_labels", positions.tolist())
        del counts[self._ignored_label]
        return [counts[label] for label in range(max(counts, default=-1) + 1)]

    def reader(self, split: str) -> Reader:
        return Reader(self, self.splits[split])

    def _template(self, split: str, target_is_input: bool) -> Any:
        template = self.templates[split]
        if not target_is_input:
            return template
        fields = {field.name: field for field in leaves(template)}
        return map_leaves(template, lambda field: fields["x"] if field.name == "y" else field)

    def example(self, split: str, rows: int, target_is_input: bool = False) -> Any:
        """A batch, as the user's DataLoader would give it."""
        part = self.splits[split]
        positions = range(1 if part.is_batched else min(rows, part.count))
        if split in self._kept and not self.is_whole:
            kept, template = self._kept[split], self._template(split, target_is_input)
            return map_leaves(template, lambda field: kept[field.name][positions])
        return self._readers[split].call("read", list(positions), 0, 0)

    def assemble(
        self, fields: Mapping[str, torch.Tensor], device: torch.device, target_is_input: bool
    ) -> Any:
        """The same, from the worker's fields."""
        if self.is_whole:
            return moved(fields[WHOLE].batch, device)  # type: ignore[attr-defined]
        has_target = "y" in fields or "y.exact" in fields
        names = self._field_names()
        split = next((name for name in names if ("y" in names[name]) == has_target), None)
        if split is None:  # `target: input` has added one
            split = next(iter(names))
        return self.codec.decode(self._template(split, target_is_input), fields)

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
        if self.pool is not None:
            self.pool.close()
            self.pool = None
