"""One split of a data set, as a pool's process reads it."""

import dataclasses
import hashlib
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import data

from packrun._worker import batches
from packrun._worker.context import GLOBAL_GENERATORS, seed_all
from packrun._worker.host_state import GENERATORS, HostState, generator_state
from packrun._worker.objects import SettingError
from packrun._worker.tensors import dumps

# A stream that goes on past either is taken to have no end.
_MOST_COUNTED = 288_000  # which most batch sizes divide
_MOST_COUNTED_BYTES = 1 << 30


def _hash(content: Any) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=7).digest(), "little")


def _default_collate(samples: list[Any]) -> Any:
    if type(samples[0]).__module__.startswith("torch_geometric."):
        from torch_geometric.data import Batch

        return Batch.from_data_list(samples)
    try:
        return data.default_collate(samples)
    except (RuntimeError, TypeError) as error:
        raise SettingError(
            "dataset",
            f"its samples cannot be stacked: {error}. Give a DataLoader that has a `collate_fn`",
        ) from None


def _is_pair_of_arrays(given: Any) -> bool:
    return (
        isinstance(given, tuple)
        and len(given) == 2
        and all(getattr(each, "ndim", 0) > 0 for each in given)
    )


def _generators_within(parts: list[Any]) -> list[Any]:
    """HostState looks into a wrapper of torch's, such as a Subset, only if that is a root."""
    while True:
        state = HostState({str(at): each for at, each in enumerate(parts)})
        known = set(map(id, parts))
        wrappers = [
            each
            for each in state.objects.values()
            if isinstance(each, data.Dataset | data.Sampler) and id(each) not in known
        ]
        if not wrappers:
            return [each.target for each in state.holders if isinstance(each.target, GENERATORS)]
        parts = parts + wrappers


@dataclasses.dataclass
class Survey:
    """What some consecutive samples show. Without a template they cannot be taken apart."""

    template: Any = None
    tensors: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)
    is_fixed: bool = False


class Split:
    """Positions count its samples, or its batches if the user's code decides those."""

    def __init__(self, name: str, given: Any) -> None:
        self.name = name
        self.given = self.dataset = given
        self.collate: Callable[[Any], Any] = _default_collate
        self.batch_size = 0  # the job's
        self.shuffles = True
        self.drops_last = False
        self.is_batched = False
        self.sampler: Any = None  # that the worker's own order cannot stand for
        self.is_endless = False
        self.count = 0
        if isinstance(given, data.DataLoader) and type(given).__iter__ is data.DataLoader.__iter__:
            self._adopt(given)
        elif isinstance(given, data.DataLoader):
            self._leave_batches_to_it(lambda batch: batch)
        self.is_stream = isinstance(self.dataset, data.IterableDataset | data.DataLoader) or (
            not hasattr(self.dataset, "__getitem__")
        )
        if isinstance(given, str | bytes | dict | Iterator) or not (
            hasattr(self.dataset, "__iter__" if self.is_stream else "__len__")
        ):
            raise SettingError(
                f"dataset.{name}",
                f"`{name}` is a {type(given).__name__}, and must be a Dataset with a length, "
                "an IterableDataset or a DataLoader",
            )
        if isinstance(given, list | tuple) and given and isinstance(given[0], data.DataLoader):
            raise SettingError(
                f"dataset.{name}", f"`{name}` has several DataLoaders: give each job one of them"
            )
        if _is_pair_of_arrays(given):
            raise SettingError(
                f"dataset.{name}",
                f"`{name}` is a pair of arrays, which would be read as two samples. "
                "Return TensorDataset(x, y)",
            )
        self.shuffles &= not self.is_stream and self.sampler is None
        self._generators: list[Any] | None = None
        self._order: tuple[tuple[int, int], list[Any]] = ((-1, -1), [])
        self._stream: tuple[tuple[int, int], int, Iterator[Any]] = ((-1, -1), 0, iter(()))

    def _leave_batches_to_it(self, convert: Callable[[Any], Any]) -> None:
        self.is_batched = True
        self.collate = lambda samples: convert(samples[0])

    def _adopt(self, loader: Any) -> None:
        self.dataset, sampler = loader.dataset, loader.sampler
        if loader.batch_sampler is None:
            self._leave_batches_to_it(loader.collate_fn)
        else:
            self.collate = loader.collate_fn
            if type(loader.batch_sampler) is not data.BatchSampler:
                self.is_batched, self.sampler = True, loader.batch_sampler
                return
            self.batch_size = loader.batch_sampler.batch_size
            self.drops_last = loader.batch_sampler.drop_last
            sampler = loader.batch_sampler.sampler
        if isinstance(self.dataset, data.IterableDataset):
            return
        kind = type(sampler)
        self.shuffles = kind in (data.RandomSampler, data.SubsetRandomSampler)
        if kind is data.SubsetRandomSampler or kind in (list, range, tuple):
            self.dataset = data.Subset(self.dataset, getattr(sampler, "indices", sampler))
        elif kind is data.RandomSampler and not sampler.replacement:
            self.sampler = None if len(sampler) == len(self.dataset) else sampler
        elif kind is not data.SequentialSampler or len(sampler) != len(self.dataset):
            self.sampler = sampler

    def whole_tensors(self) -> Any:
        """All of it as one batch, if that takes no reading; else None."""
        dataset: Any = self.dataset
        rows: slice | torch.Tensor = slice(None)
        if type(dataset) is data.Subset:
            rows, dataset = torch.as_tensor(dataset.indices), dataset.dataset
        is_plain = self.collate in (_default_collate, data.default_collate) and self.sampler is None
        if is_plain and type(dataset) is data.TensorDataset:
            return [tensor[rows] for tensor in dataset.tensors]
        return None

    def _own_generators(self) -> list[Any]:
        if self._generators is None:
            self._generators = _generators_within([self.dataset, self.collate, self.sampler])
        return self._generators

    def _seed(self, *numbers: int) -> None:
        seed = _hash(repr((self.name, numbers)).encode())
        seed_all(seed)
        for number, generator in enumerate(self._own_generators(), seed + 1):
            if isinstance(generator, torch.Generator):
                generator.manual_seed(number)
            elif isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(number).state
            else:
                generator.seed(number if isinstance(generator, random.Random) else number % 2**32)

    def _drawn(self) -> list[bytes]:
        return [
            generator_state(each) for each in (*GLOBAL_GENERATORS.values(), *self._own_generators())
        ]

    def _start_pass(self, source: Any, seed: int, epoch: int) -> Iterator[Any]:
        self._seed(seed, epoch)
        for each in (source, getattr(source, "sampler", None)):
            if callable(set_epoch := getattr(each, "set_epoch", None)):
                set_epoch(epoch)
        items: Iterator[Any] = iter(source)
        return items

    def _refuse_count(self, count: int | str) -> SettingError:
        unit = "batches" if self.is_batched else "samples"
        return SettingError(
            "dataset", f"one epoch has {self.count} {unit} and another {count}; all need as many"
        )

    def _indices(self, seed: int, epoch: int) -> list[Any]:
        if self._order[0] != (seed, epoch):
            self._order = (seed, epoch), list(self._start_pass(self.sampler, seed, epoch))
        if self.count and len(self._order[1]) != self.count:
            raise self._refuse_count(len(self._order[1]))
        return self._order[1]

    def _from_stream(self, positions: Sequence[int], seed: int, epoch: int) -> list[Any]:
        if self.is_endless:
            positions, epoch = [at + epoch * self.count for at in positions], 0
        key, done, stream = self._stream
        if key != (seed, epoch) or done > positions[0]:
            done, stream = 0, self._start_pass(self._items(), seed, epoch)
        self._stream = (-1, -1), 0, stream
        samples = list(itertools.islice(stream, positions[0] - done, positions[-1] + 1 - done))
        if len(samples) < len(positions):
            raise self._refuse_count("fewer")
        if (
            not self.is_endless
            and positions[-1] + 1 == self.count
            and next(stream, self) is not self
        ):
            raise self._refuse_count("more")
        self._stream = (seed, epoch), positions[-1] + 1, stream
        return samples

    def _items(self) -> Any:
        if not self.is_endless:
            return self.dataset
        return itertools.chain.from_iterable(itertools.repeat(self.dataset))

    def _samples(
        self, positions: Sequence[int], seed: int, epoch: int, each_seeded: bool
    ) -> list[Any]:
        if self.is_stream:
            return self._from_stream(positions, seed, epoch)
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)
        indices: Sequence[Any] = positions
        if self.sampler is not None:
            order = self._indices(seed, epoch)
            indices = [order[at] for at in positions]
            if self.sampler is self.given.batch_sampler:
                indices = indices[0]
        samples = []
        for number, index in enumerate(indices):
            if each_seeded:
                self._seed(
                    seed,
                    epoch,
                    *((positions[0], number) if self.is_batched else (positions[number],)),
                )
            samples.append(self.dataset[index])
        return samples

    # These are called in a pool's process.

    def measure(self) -> tuple[int, bool]:
        """Its length, and whether that is only a part of a stream without an end."""
        if not self.is_stream:
            return len(self.dataset if self.sampler is None else self._indices(0, 0)), False
        count, most = 0, _MOST_COUNTED
        for count, sample in enumerate(self._start_pass(self.dataset, 0, 0), 1):
            if count == 1:
                most = min(most, 1 << (_MOST_COUNTED_BYTES // len(dumps(sample))).bit_length())
            if count > most and not hasattr(self.dataset, "__len__"):
                return most, True
        return count, False

    def read(self, length: tuple[int, bool], positions: list[int], seed: int, epoch: int) -> Any:
        self.count, self.is_endless = length
        return self.collate(self._samples(positions, seed, epoch, each_seeded=True))

    def survey(self, length: tuple[int, bool], positions: range, seed: int) -> Survey:
        self.count, self.is_endless = length
        if not self.is_stream:
            self._seed(seed, positions[0])
        elif positions[0] == 0:
            self._stream = (seed, 0), 0, self._start_pass(self._items(), seed, 0)
        before = self._drawn()
        samples = self._samples(positions, seed, 0, each_seeded=False)
        whole = batches.take_apart(self.collate(samples), len(samples))
        if whole is None:
            return Survey()
        is_constant = self.sampler is None and not hasattr(self.dataset, "set_epoch")
        found = Survey(*whole, is_fixed=is_constant and self._drawn() == before)
        if self.collate in (_default_collate, data.default_collate):
            return found
        # Another collation may pad to the longest sample, or mix the samples of a batch.
        for row, sample in enumerate(samples):
            try:
                alone = batches.take_apart(self.collate([sample]), 1)
            except Exception:
                alone = None
            if alone is None or alone[0] != found.template:
                return Survey()
            found.is_fixed = found.is_fixed and all(
                torch.equal(tensor[0], found.tensors[name][row])
                for name, tensor in alone[1].items()
            )
        return found

    def count_labels(self, length: tuple[int, bool], positions: list[int]) -> Counter[int]:
        """Each sample is collated alone, so that no padding is added."""
        self.count, self.is_endless = length
        counts: Counter[int] = Counter()
        for sample in self._samples(positions, 0, 0, each_seeded=True):
            target = batches.split_target(self.collate([sample]))[1]
            labels, times = target.unique(return_counts=True)
            counts.update(dict(zip(labels.tolist(), times.tolist(), strict=True)))
        return counts

    def summarise(self, length: tuple[int, bool], positions: range, seed: int) -> Survey:
        """Of samples that cannot be taken apart: a hash of each, and its target if that can be."""
        self.count, self.is_endless = length
        samples = self._samples(positions, seed, 0, each_seeded=True)
        tensors = {batches.WHOLE: batches.hashes_of(samples)}
        target = batches.split_target(self.collate(samples))[1]
        if batches.has_rows(target, len(samples)):
            alone = (batches.split_target(self.collate([each]))[1] for each in samples)
            if target.dim() == 1 or all(each.shape[1:] == target.shape[1:] for each in alone):
                tensors["y"] = target
        return Survey({name: each.shape[1:] for name, each in tensors.items()}, tensors)
