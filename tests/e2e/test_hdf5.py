"""The hdf5 dataset, on files that h5py wrote."""

import fcntl

import h5py
import numpy as np
import pytest
from linear_probe import check_refusals, check_samples

SAMPLES = 40
HALF = SAMPLES // 2
X = np.random.default_rng(0).integers(4, size=(SAMPLES, 2, 6)) * 33
Y = np.random.default_rng(1).integers(3, size=SAMPLES)
NAMES = np.array(["ant", "bee", "café"])


def hdf5(x="x", y="y", path="data.h5", split="test"):
    return {"plugin": "hdf5", "normalize": "none", split: {"path": path, "x": x, "y": y}}


@pytest.fixture
def file(packrun):
    with h5py.File(packrun.folder / "data.h5", "w") as file:
        file["x"], file["y"] = X.astype("f4"), Y
        yield file


def test_every_type_and_layout_of_inputs(packrun, file):
    types = ["u1", "i1", "<u2", ">i2", ">u4", "<i4", "<u8", ">i8", "<f2", ">f2", ">f4", ">f8", "g"]
    ways = {f"type{i}": {"dtype": dtype} for i, dtype in enumerate(types)}
    ways |= {
        "chunked": {"chunks": (7, 1, 4), "maxshape": (None, 2, 6)},
        "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
        "lzf": {"compression": "lzf"},
        "scaled": {"scaleoffset": 0},
    }
    for name, keys in ways.items():
        file.create_dataset(f"inputs/{name}", data=X, **keys)
    assert file["inputs/lzf"].id.get_storage_size() < X.nbytes
    with h5py.File(packrun.folder / "part.h5", "w") as part:
        part["x"] = X
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        layout[:] = h5py.VirtualSource(part["x"])
    file.create_virtual_dataset("inputs/virtual", layout)
    file["inputs/linked"] = h5py.ExternalLink("part.h5", "x")
    datasets = {name: hdf5(x=f"/inputs/{name}") for name in file["inputs"]}
    file.close()
    check_samples(packrun, datasets, X, Y, classes=3)


def test_every_way_of_saving_labels(packrun, file):
    text = h5py.string_dtype()
    ways = {
        "bytes": Y.astype("u1"),
        "column": Y.reshape(-1, 1),
        "floats": Y.astype(">f8"),
        "enum": Y.astype(h5py.enum_dtype({"a": 0, "b": 1, "c": 2}, basetype=">i2")),
        "fixed": np.char.encode(NAMES[Y]),
        "spaced": np.char.ljust(np.char.encode(NAMES[Y]), 9),
        "variable": NAMES[Y].astype(text),
        "text-column": NAMES[Y].astype(text).reshape(-1, 1),
    }
    file.update(ways)
    with h5py.File(packrun.folder / "labels.h5", "w", userblock_size=512) as other:
        # Long enough to fill several heaps.
        long_names = np.char.ljust(NAMES[Y], 999, "x").astype(text)
        other.create_dataset("y", data=long_names, compression="gzip")
    file["linked"] = h5py.ExternalLink("labels.h5", "y")
    file.close()
    check_samples(packrun, {name: hdf5(y=name) for name in [*ways, "linked"]}, X, Y, classes=3)


def test_booleans(packrun, file):
    file["flags"], file["truth"] = X > 40, Y > 0
    file.close()
    check_samples(packrun, {"booleans": hdf5("flags", "truth")}, X > 40, (Y > 0) * 1, classes=2)


def test_text_labels_are_numbered_over_all_splits(packrun, file):
    kept = Y > 0
    file["names"] = np.char.encode(NAMES[Y])
    file["test/x"], file["test/names"] = X[kept], np.char.encode(NAMES[Y[kept]])
    file.close()
    dataset = {**hdf5(y="names", split="train"), **hdf5("test/x", "test/names")}
    check_samples(packrun, {"subset": dataset}, X[kept], Y[kept], classes=3)


def test_locked_files_are_read(packrun, file):
    with h5py.File(packrun.folder / "parts.h5", "w") as parts:
        parts["first"], parts["second"] = X[:HALF], X[HALF:]
    add_virtual(file, "virtual", [(0, "parts.h5", "first"), (HALF, "parts.h5", "second")])
    file.close()
    with open(packrun.folder / "data.h5") as held, open(packrun.folder / "parts.h5") as source:
        fcntl.flock(held, fcntl.LOCK_EX)
        fcntl.flock(source, fcntl.LOCK_EX)
        check_samples(packrun, {"locked": hdf5(), "source": hdf5("virtual")}, X, Y, classes=3)


def test_errors_name_the_dataset_and_the_cause(packrun, file):
    file["more/short"] = Y[:-1]
    file["more/loop"] = file["more"]
    file["words"] = np.char.encode(NAMES[Y])
    file["scalar"] = 3
    file["records"] = np.zeros(SAMPLES, "f4,i4")
    file["nowhere"] = h5py.ExternalLink("absent.h5", "x")
    file.create_dataset("unfilled", (SAMPLES, 3), "f4")
    file.create_dataset("vast", (SAMPLES, 2**40), "f4", chunks=(1, 8))[0, 0] = 1
    file.create_dataset("exotic", (SAMPLES, 3), "f4", compression=300, allow_unknown_filter=True)
    file.close()
    (packrun.folder / "notes.h5").write_text("not HDF5")

    def train(**keys):
        return hdf5(split="train", **keys)

    errors = check_refusals(
        packrun,
        {
            "'images': there is no such dataset; the file has 'exotic', 'records',": train(
                x="images"
            ),
            "'more': there is no such dataset": train(x="more"),
            "has shape [39], but 'x' has [40, 2, 6]": train(y="more/short"),
            "'words' holds text, but inputs must be numbers": train(x="words"),
            "save all labels the same way": {**train(), **hdf5(y="words")},
            "'scalar': it has shape []": train(x="scalar"),
            "'records': it holds records": train(x="records"),
            "links to something that is missing": train(x="nowhere"),
            "holds only 0 bytes of it": train(x="unfilled"),
            "holds only 32 bytes of it": train(x="vast"),
            "compressed with filter 300": train(x="exotic"),
            "notes.h5: this is not an HDF5 file": train(path="notes.h5"),
            "'train' needs 'x'": {"plugin": "hdf5", "train": {"path": "data.h5"}},
            "'train' needs 'path'": {"plugin": "hdf5", "train": {"x": "x"}},
        },
    )
    assert "HDF5-DIAG" not in errors


def add_virtual(file, name, parts, rows=SAMPLES):
    """`parts` has the first row, the file and the dataset of each half."""
    layout = h5py.VirtualLayout((rows, *X.shape[1:]), X.dtype)
    for first, path, source in parts:
        layout[first : first + HALF] = h5py.VirtualSource(path, source, X[:HALF].shape)
    file.create_virtual_dataset(name, layout)


def add_numbered(file, name, pattern):
    """A virtual dataset that grows by ten rows with each source."""
    block, unlimited = (10, *X.shape[1:]), h5py.h5s.UNLIMITED
    space = h5py.h5s.create_simple((0, *block[1:]), (unlimited, *block[1:]))
    space.select_hyperslab((0, 0, 0), (unlimited, 1, 1), (10, 1, 1), block)
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_virtual(space, b".", pattern.encode(), h5py.h5s.create_simple(block))
    h5py.h5d.create(file.id, name.encode(), h5py.h5t.NATIVE_INT64, space, dcpl=creation)


def test_data_that_is_not_all_there_is_refused(packrun, file):
    file["half"], file["few"] = X[:HALF], X[:5]
    file.create_dataset("begun", X[:HALF].shape, X.dtype, chunks=(5, 2, 6))[:5] = X[:5]
    second_halves = {"lost": ("gone.h5", "x"), "renamed": (".", "old"), "short": (".", "few")}
    for name, source in (second_halves | {"nested": (".", "begun")}).items():
        add_virtual(file, name, [(0, ".", "half"), (HALF, *source)])
    add_virtual(file, "unmapped", [(0, ".", "half")])
    file.update({f"part{number}": X[:10] for number in (0, 1, 3)})
    add_numbered(file, "numbered", "part%b")
    file.create_dataset("chunks", (SAMPLES,), "i8", chunks=(10,))[:10] = Y[:10]
    file.create_dataset("plain", X.shape, "f4")[:25] = X[:25]
    for name in ["absent", "cut"]:
        file.create_dataset(name, X.shape, "u1", external=[(packrun.folder / name, 0, X.size)])
    (packrun.folder / "cut").write_bytes(b"1234")
    file["group"] = h5py.ExternalLink("away.h5", "/")
    file.close()
    cases = {
        "its source 'x' in gone.h5: the file is missing": {"x": "lost"},
        "its source 'old' in the same file: there is no such dataset": {"x": "renamed"},
        "it has only 60 of the 240 numbers": {"x": "short"},
        "'begun' in the same file: rows 5 to 19 (counting from 0) were never": {"x": "nested"},
        "rows 20 to 39 (counting from 0) are mapped to no source": {"x": "unmapped"},
        "its source 'part2'": {"x": "numbered"},
        "rows 10 to 39 (counting from 0) were never written": {"y": "chunks"},
        "rows 25 to 39 (counting from 0) hold only its fill value": {"x": "plain"},
        "/absent, which cannot be read": {"x": "absent"},
        "/cut, which is cut short: it has 4 of 480 bytes": {"x": "cut"},
        "by way of '/' in away.h5": {"x": "group/x"},
    }
    check_refusals(packrun, {said: hdf5(split="train", **keys) for said, keys in cases.items()})


def test_an_array_type_adds_its_axes(packrun, file):
    file.create_dataset("cells", (SAMPLES,), (">f4", (2, 6)))[...] = X
    file.create_dataset("rows", (SAMPLES, 2), ("i2", (6,)), compression="gzip")[...] = X
    file.close()
    check_samples(packrun, {name: hdf5(name) for name in ["cells", "rows"]}, X, Y, 3)


def test_large_chunks_are_unpacked_once(packrun, tmp_path):
    x = np.zeros((70, 1 << 18), "f4")
    x[:, ::4096] = np.random.default_rng(0).normal(size=(70, 64))
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(30, 4096), compression="lzf")
        file["y"] = np.arange(70) % 3
    data = hdf5(path="large.h5")
    check_samples(packrun, {"large": data}, x, np.arange(70) % 3, 3)
    packrun.env["TMPDIR"] = str(tmp_path / "absent")
    job = {"task": "eval", "model": {"plugin": "mlp", "hidden": []}, "untrained": True}
    said = packrun("validate", packrun.manifest([job | {"dataset": data}])).stderr
    assert "slow to stream in random order, and it cannot be unpacked" in said


def test_data_in_parts_is_read_whole(packrun, file):
    x = np.r_[X[:HALF], 0 * X[HALF:]]
    file.create_dataset("sparse", X.shape, "f4", chunks=(5, 2, 6))[:HALF] = x[:HALF]
    file.update({f"part{number}": part for number, part in enumerate(np.split(x, 4))})
    add_numbered(file, "numbered", "part%b")
    file.create_dataset("roomy", (99, 2, 6), X.dtype, chunks=(5, 2, 6))[:SAMPLES] = x
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    for first in (0, 1):
        layout[first::2] = h5py.VirtualSource(file["roomy"])[first:SAMPLES:2]
    file.create_virtual_dataset("interleaved", layout)
    file.close()
    datasets = {name: hdf5(name) for name in ["numbered", "interleaved"]}
    check_samples(packrun, datasets | {"sparse": hdf5("sparse") | {"sparse": True}}, x, Y, 3)


def test_a_change_behind_a_link_runs_the_job_again(packrun, file):
    def write(name, x):
        with h5py.File(packrun.folder / f"{name}.h5", "w") as other:
            other["x"] = x

    file["linked"] = h5py.ExternalLink("linked.h5", "x")
    add_virtual(file, "virtual", [(0, "source.h5", "x"), (HALF, "source.h5", "x")])
    file.create_dataset("external", X.shape, "i8", external=[(packrun.folder / "raw", 0, X.nbytes)])
    file.close()
    datasets = [hdf5(name, split="train") for name in ["linked", "virtual", "external"]]
    losses = []
    for x in (X, X[::-1]):
        write("linked", x)
        write("source", x[:HALF])
        x.tofile(packrun.folder / "raw")
        packrun.run(
            [{"model": "mlp", "dataset": data | {"normalize": "standard"}} for data in datasets]
        )
        shown = packrun("results", "out", "--format", "csv", "--columns", "id,train_loss").stdout
        losses.append(set(shown.splitlines()[1:]))
    assert len(losses[1] - losses[0]) == len(datasets)


def test_matlab_arrays_have_matlabs_axes(packrun, file):
    arrays = {"X": X, "last": np.moveaxis(X, 0, -1), "column": Y[:, None], "row": Y[None]}
    for name, array in arrays.items():
        file[name] = array.T.astype("f8")
        file[name].attrs["MATLAB_class"] = np.bytes_("double")
    file["letters"] = Y[None].astype("u2")
    file["letters"].attrs["MATLAB_class"] = np.bytes_("char")
    file.close()
    datasets = {name: hdf5("X", name) for name in ["column", "row"]}
    datasets["last"] = hdf5("last", "row") | {"samples_last": True}
    check_samples(packrun, datasets, X, Y, classes=3)
    refused = {"'samples_last: true'": hdf5("last", "row"), "class 'char'": hdf5("X", "letters")}
    check_refusals(packrun, refused)


@pytest.fixture
def sound_bytes(packrun):
    path = packrun.folder / "sound.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=X, chunks=(16, 2, 6), compression="lzf")
        file.create_dataset("y", data=NAMES[Y].astype(h5py.string_dtype()))
    return path.read_bytes()


def damaged_datasets(packrun, contents):
    for number, content in enumerate(contents):
        (packrun.folder / f"{number}.h5").write_bytes(content)
        yield hdf5(path=f"{number}.h5", split="train")


def test_truncated_files_are_refused(packrun, sound_bytes):
    cuts = [sound_bytes[:size] for size in np.linspace(0, len(sound_bytes) - 1, 15, dtype=int)]
    datasets = damaged_datasets(packrun, cuts)
    check_refusals(packrun, {f"/{each['train']['path']}: ": each for each in datasets})


def test_corrupted_files_are_read_or_refused(packrun, sound_bytes):
    random = np.random.default_rng(0)
    sound = np.frombuffer(sound_bytes, np.uint8)
    contents = np.tile(sound, (200, 1))
    for content in contents:
        content[random.choice(sound.nonzero()[0], 2)] = random.integers(256, size=2)
    datasets = damaged_datasets(packrun, contents)
    errors = packrun.refusal([{"model": {"plugin": "mlp"}, "dataset": each} for each in datasets])
    assert "damaged" in errors
    assert "alloc" not in errors
