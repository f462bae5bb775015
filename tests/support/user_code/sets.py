"""Data sets as users write them."""

import random

import numpy as np
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
)


def _seeded(seed):
    return torch.Generator().manual_seed(seed)


def points(count=44, seed=0):
    x = torch.randn(count, 6, generator=_seeded(seed))
    return TensorDataset(x, x[:, :3].argmax(1))


def splits(seed=0, count=44):
    return {"train": points(count, seed), "val": points(20, seed + 1), "test": points(12, seed + 2)}


def loaders():
    return DataLoader(points()), DataLoader(points(20, 1))


def values():
    def part(count, seed):
        x = points(count, seed).tensors[0]
        return TensorDataset(x, x[:, :3].sin())

    return {"train": part(44, 0), "val": part(20, 1)}


def masks():
    def part(count, seed):
        images = torch.randn(count, 1, 8, 8, generator=_seeded(seed))
        return TensorDataset(images, (images[:, 0] > 0).long() + (images[:, 0] > 1))

    return {"train": part(12, 0), "val": part(6, 1)}


def photos():
    def part(count, seed):
        images = torch.randn(count, 3, 32, 32, generator=_seeded(seed))
        return [(image, number % 3) for number, image in enumerate(images)]

    return {"train": part(16, 0), "val": part(6, 1)}


def times():
    def part(count, seed):
        return list(torch.rand(count, 1, generator=_seeded(seed), dtype=torch.float64) * 3)

    return {"train": part(24, 0), "val": part(10, 1)}


def sentences():
    def part(count, seed):
        ids = torch.randint(1000, 2000, (count, 6), generator=_seeded(seed))
        return [
            {"input_ids": row, "attention_mask": torch.arange(6) < 3 + at % 4, "labels": at % 2}
            for at, row in enumerate(ids)
        ]

    return {"train": part(16, 0), "val": part(8, 1)}


def texts():
    return {
        name: [{"input_ids": each["input_ids"], "labels": each["input_ids"]} for each in part]
        for name, part in sentences().items()
    }


def join_graphs(graphs):
    starts = np.cumsum([0] + [len(nodes) for nodes, _, _ in graphs])
    return (
        torch.cat([nodes for nodes, _, _ in graphs]),
        torch.cat([edges + int(at) for (_, edges, _), at in zip(graphs, starts, strict=False)], 1),
        torch.cat([torch.full((len(nodes),), at) for at, (nodes, _, _) in enumerate(graphs)]),
        torch.tensor([label for _, _, label in graphs]),
    )


def graphs():
    def part(count, seed):
        draws = _seeded(seed)
        items = []
        for number in range(count):
            size = 2 + number % 5
            nodes = torch.randn(size, 3, generator=draws)
            items.append((nodes, torch.randint(size, (2, size), generator=draws), number % 2))
        return DataLoader(items, batch_size=5, collate_fn=join_graphs)

    return {"train": part(22, 0), "val": part(9, 1)}


def pad(pairs):
    tokens, tags = zip(*pairs, strict=True)
    join = torch.nn.utils.rnn.pad_sequence
    return join(tokens, batch_first=True), join(tags, batch_first=True, padding_value=-100)


def tagged():
    def part(count, seed, buckets):
        draws = _seeded(seed)
        rows = [torch.randint(10, (2 + at % 6,), generator=draws) for at in range(count)]
        return DataLoader([(row, row % 3) for row in rows], batch_sampler=buckets, collate_fn=pad)

    return {
        "train": part(10, 0, [[0, 6], [1, 2, 7, 8], [3, 4, 5], [9]]),
        "val": part(5, 1, [[0], [1, 2, 3, 4]]),
    }


def loose_tags():
    rows = [torch.tensor(tags) for tags in ([0, 0, 0, 1, -100], [0, 1, 1])]
    return DataLoader([(row.clamp_min(0), row) for row in rows], collate_fn=pad)


class Noisy(Dataset):
    def __init__(self, count=44):
        self.clean = points(count)
        self.rng = np.random.default_rng()

    def __len__(self):
        return len(self.clean)

    def __getitem__(self, index):
        x, y = self.clean[index]
        noise = torch.randn(6) + random.random() + np.random.rand() + self.rng.random()
        return x + 0.1 * noise, y


class Wrapped(Dataset):
    def __init__(self):
        self.part = Subset(Noisy(50), range(44))

    def __len__(self):
        return len(self.part)

    def __getitem__(self, index):
        return self.part[index]


class Stream(IterableDataset):
    def __init__(self, count=44):
        self.count = count

    def __iter__(self):
        return iter(points(self.count))


def weighted():
    data = points()
    return DataLoader(data, batch_size=8, sampler=WeightedRandomSampler(data.tensors[1] + 1.0, 32))
