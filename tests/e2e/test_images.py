"""The dataset `images`, against torchvision's ImageFolder and transforms."""

import numpy as np
import pytest
import torch
from image_files import encoded, every_jpeg, every_png, noise, png_file, write_files
from PIL import Image
from safetensors.torch import save_file
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import pil_loader

CLASSES = ["10", "2", "Zebra", "ant", "ant-eater", "émeu"]
SMALL = encoded(noise(8, 8), "png")


pytestmark = pytest.mark.usefixtures("images_plugin")


def images(path, split="test", **keys):
    return {"plugin": "images", split: {"path": path}, **keys}


def scoring(model, dataset, **keys):
    return dict(task="eval", model=model, dataset=dataset, save={"predictions": True}, **keys)


def inputs_of(packrun, datasets):
    """What a model is given of each dataset, and what packrun said."""
    torch.jit.script(torch.nn.Flatten()).save(packrun.folder / "flatten.pt")
    model = {"plugin": "torchscript", "path": "flatten.pt"}
    run = packrun.run([scoring(model, dataset) for dataset in datasets])
    return [run.predictions(job) for job in run.jobs.id], run.process.stderr


def torchvisions(folder, *steps):
    transform = transforms.Compose(steps)
    return {path.name: transform(pil_loader(path)).flatten() for path in sorted(folder.iterdir())}


def differences(found, expected):
    """The largest in each file that has one."""
    pairs = zip(found, expected.items(), strict=True)
    largest = {name: np.abs(row - pixels.numpy()).max() for row, (name, pixels) in pairs}
    return {name: levels for name, levels in largest.items() if levels != 0}


def may_resize_down_first(path, size):
    """Pillow 13 swaps its two passes for these, and so rounds differently."""
    image = pil_loader(path)
    resized = transforms.Resize(size)(image)
    return image.height - resized.height > max(0, 2 * (image.width - resized.width))


def test_every_kind_of_file_gives_pils_pixels(packrun, tmp_path):
    misnamed = {
        "png.jpg": encoded(noise(21, 27), "png"),
        "jpeg.PNG": encoded(noise(21, 27), "jpeg"),
    }
    for form, modes in {"bmp": ["1", "L", "P", "RGB", "RGBA"], "ppm": ["L", "RGB"]}.items():
        misnamed |= {f"{form}{m}.jpg": encoded(noise(21, 27).convert(m), form) for m in modes}
    write_files(tmp_path / "all", dict([*every_png(21, 27), *every_jpeg(21, 27)]) | misnamed)
    levels = np.random.default_rng(0).integers(4096, size=(5, 7), dtype="u2")
    write_files(tmp_path / "scans", {"1.png": encoded(Image.fromarray(levels), "png")})
    datasets = [images("all", normalize="none"), images("scans", normalize="none", bit_depth=12)]
    [found, scans], _ = inputs_of(packrun, datasets)
    expected = torchvisions(tmp_path / "all", transforms.PILToTensor())
    for name in ["0-16-0.png", "0-16-1.png"]:  # PIL would clip these
        high_bytes = np.array(Image.open(tmp_path / "all" / name)) >> 8
        expected[name] = torch.tensor(np.tile(high_bytes.ravel(), 3).astype("u1"))
    assert differences(found, expected) == {}
    np.testing.assert_array_equal(scans[0], np.tile(levels.ravel() >> 4, 3))


@pytest.mark.parametrize("cache", [None, "0"])
def test_resize_and_crop_give_torchvisions_tensors(packrun, tmp_path, cache):
    sizes = [(1, 1), (2, 90), (32, 32), (33, 35), (375, 500), (500, 333), (24, 41), (29, 34)]
    sizes += np.random.default_rng(0).integers(3, 150, (20, 2)).tolist()
    files = {f"{h}x{w}.png": encoded(noise(h, w), "png") for h, w in sizes}
    write_files(tmp_path / "mixed", files)
    cases = [{"crop": 32}, {"crop": [31, 40]}, {"resize": [32, 32]}, {"resize": [57, 9]}]
    cases += [{"resize": 256, "crop": 224}, {"resize": 24, "crop": 29}]
    cases += [{"resize": [40, 20], "crop": [17, 25]}]
    statistics = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    if cache:
        packrun.env["PACKRUN_IMAGE_CACHE_MB"] = cache
    datasets = [images("mixed", normalize="none", **case) for case in cases]
    found, said = inputs_of(packrun, [*datasets, images("mixed", crop=32, normalize=statistics)])
    assert (f"memory has room for 0 of its {len(files)} images" in said) == bool(cache)

    steps = {"resize": transforms.Resize, "crop": transforms.CenterCrop}
    for case, rows in zip(cases, found, strict=False):
        shaping = [steps[key](size) for key, size in case.items()]
        expected = torchvisions(tmp_path / "mixed", *shaping, transforms.PILToTensor())
        for name, levels in differences(rows, expected).items():
            assert levels == 1, (name, case)
            assert may_resize_down_first(tmp_path / "mixed" / name, case["resize"]), (name, case)
    usual = [transforms.CenterCrop(32), transforms.ToTensor(), transforms.Normalize(**statistics)]
    expected = torch.stack(list(torchvisions(tmp_path / "mixed", *usual).values()))
    np.testing.assert_allclose(found[-1], expected, atol=1e-6)


def marked(name, level):
    """One row, which is black but for a red pixel at the number of the class."""
    image = Image.new("RGB", (len(CLASSES), 1))
    image.putpixel((CLASSES.index(name), 0), (level, 0, 0))
    return encoded(image, "png")


def test_classes_and_samples_are_in_torchvisions_order(packrun, tmp_path):
    names = ["9.png", "10.png", "B.PNG", "a.png", "z.png", "a/1.png", "a/b/1.png", "a-b/1.png"]
    files = {
        f"{name}/{file}": marked(name, 1 + level)
        for name in CLASSES
        for level, file in enumerate(names)
    }
    write_files(tmp_path / "all", files)
    for linked in ["ant", "2/a", "10/z.png"]:
        elsewhere = (tmp_path / "all" / linked).rename(tmp_path / linked.replace("/", "-"))
        (tmp_path / "all" / linked).symlink_to(elsewhere)
    reference = list(ImageFolder(tmp_path / "all", transforms.PILToTensor()))
    assert ImageFolder(tmp_path / "all").classes == CLASSES

    strays = [".DS_Store", "README", "2/Thumbs.db", "2/._9.png", "__MACOSX/2/9.png", "2/9.png.txt"]
    strays += [".ipynb_checkpoints/9.png", "2/.ipynb_checkpoints/9.png", "2/fun.gif", "cover.png"]
    write_files(tmp_path / "all", dict.fromkeys(strays, b"no image"))
    write_files(tmp_path / "few", {f"{name}/1.png": marked(name, 9) for name in ["2", "ant"]})
    count = len(CLASSES)
    red = {"layers.0.weight": torch.eye(count, 3 * count), "layers.0.bias": torch.zeros(count)}
    save_file(red, tmp_path / "red")
    datasets = [
        images("all", normalize="none", labels=CLASSES),
        images("few", train={"path": "all"}),
        images("few", labels=CLASSES),
        images("all", train={"path": "few"}, classes=count),
    ]
    datasets = [dataset | {"exclude": ["*.gif", "cover.png"]} for dataset in datasets]
    model = {"plugin": "mlp", "hidden": []}
    run = packrun.run([scoring(model, dataset, weights="red") for dataset in datasets])
    assert list(run.jobs.test_accuracy) == [1] * len(datasets)
    np.testing.assert_array_equal(run.predictions(run.jobs.id[0]), [x[0, 0] for x, _ in reference])


def test_a_convnet_learns_and_a_changed_folder_is_noticed(packrun_anywhere, tmp_path):
    for name, tint in {"dark": 0, "light": 160}.items():
        for seed in range(20):
            image = noise(30 + seed, 40, seed=seed).point(lambda level, t=tint: level // 3 + t)
            write_files(tmp_path / "pets", {f"{name}/{seed}.jpg": encoded(image, "jpeg")})
    data = images("pets", "train", resize=32, crop=28, val_fraction=0.2, normalize="standard")
    augment = {"crop_padding": 2, "flip": True}
    job = {"model": "convnet", "dataset": data, "epochs": 8, "batch_size": 8, "augment": augment}
    assert packrun_anywhere.run([job]).job.val_accuracy == 1
    write_files(tmp_path / "pets", {"dark/new.png": SMALL})
    assert "pets has changed, so 1 finished job" in packrun_anywhere.run([job]).process.stderr


def test_files_that_cannot_be_decoded_may_be_skipped(packrun, tmp_path):
    write_files(tmp_path / "pets", {"a/1.png": SMALL, "a/2.jpg": b"<html>", "b/3.png": SMALL})
    data = images("pets", labels=["a", "b"])
    assert "'skip_unreadable: true'" in packrun.refusal([scoring("mlp", data, untrained=True)])
    run = packrun.run([scoring("mlp", data | {"skip_unreadable": True}, untrained=True)])
    assert "leaves out 1 of its 3 images" in run.process.stderr
    assert run.table("prediction_rows")[run.job.id].tolist() == [0, 2]


def test_bad_folders_are_explained(packrun, tmp_path):
    jpeg, png = (encoded(noise(64, 64), form) for form in ["jpeg", "png"])
    size = jpeg.index(b"\xff\xc0") + 5
    broken = {
        "cut.jpg": (jpeg[:-500], "it is cut short"),
        "cut.png": (png[:-500], "it is cut short"),
        "gap.jpg": (jpeg[:-900] + jpeg[-2:], "it cannot be read as JPEG (Corrupt JPEG data"),
        "flipped.png": (png[:900] + b"flip" + png[904:], "it cannot be read as PNG (IDAT"),
        "empty.jpg": (b"", "it is empty"),
        "page.jpg": (b"<html>404", "it is a web page"),
        "huge.png": (png_file((2**30, 2**30, 8, 2, 0, 0, 0), b""), "it claims to be 1073741824"),
        "huge.jpg": (jpeg[:size] + b"\xf0\0\xf0\0" + jpeg[size + 4 :], "it claims to be 61440"),
        "webp.jpg": (encoded(noise(8, 8), "webp"), "it is a WebP image"),
        "x.bmp": (encoded(noise(8, 8), "bmp")[:-9], "it is cut short"),
        "x.tif": (encoded(noise(8, 8), "tiff"), "it is a TIFF image"),
    }
    cases = {}
    for name, (content, cause) in broken.items():
        write_files(tmp_path / f"has-{name}", {"a/1.png": SMALL, f"b/{name}": content})
        cases[f"b/{name}: {cause}"] = images(f"has-{name}", crop=8)
    files = {"two/a/1.png": SMALL, "two/a/2.png": b"", "two/b/3.png": b"", "bare/a/README": b""}
    files |= {"sizes/a/1.png": SMALL, "sizes/b/2.png": encoded(noise(8, 12), "png")}
    files |= {"loop/a/1.png": SMALL, "gone/a/1.png": SMALL}
    files |= {"splits/train/a/1.png": SMALL, "splits/val/a/1.png": SMALL}
    files |= {"seg/seg_train/1.png": SMALL, "seg/seg_test/1.png": SMALL}
    files |= {"stray/a/1.png": SMALL, "stray/a/2.gif": b"", "stray/3.png": SMALL}
    files |= {"dim/1.png": encoded(Image.fromarray(np.full((8, 8), 4000, "u2")), "png")}
    write_files(tmp_path, files)
    (tmp_path / "loop" / "a" / "up").symlink_to("..")
    (tmp_path / "gone" / "b").symlink_to("unmounted")
    cases |= {
        f"2.png: it is empty. These fail too: {tmp_path}/two/b/3.png": images("two"),
        "no .jpg, .jpeg or .png file in its sub-folders": images("bare"),
        "has [8, 8]: to make them alike, add 'resize' and 'crop'": images("sizes"),
        "so add 'crop: 4', or write 'resize: [4, 4]'": images("sizes", resize=4),
        "2.png has the size [8, 12], but": images("sizes/b", train={"path": "splits/val/a"}),
        "'resize' is one number, or [HEIGHT, WIDTH]": images("sizes", resize=[3, 8, 8]),
        "1.png: it is not a folder": images("two/a/1.png"),
        "up: it leads back to": images("loop"),
        "b: it links to a folder that is not there": images("gone"),
        "(train, val) look like splits": images("splits", "train"),
        "(seg_test, seg_train) look like splits": images("seg", "train"),
        f"would be lost: {tmp_path}/stray/3.png, {tmp_path}/stray/a/2.gif": images("stray"),
        "only the level 4000 of 65535: set 'bit_depth'": images("dim"),
        "needs more than a 'bit_depth' of 10": images("dim", bit_depth=10),
        "the label 'b' is not in 'train'": images("sizes", train={"path": "splits/val"}, crop=8),
        "it has only one class, 'a'": images("splits/train", "train"),
        "needs a split": {"plugin": "images"},
    }
    said = packrun.refusal([{"model": "mlp", "dataset": data} for data in cases.values()])
    assert [message for message in cases if message not in said] == [], said
