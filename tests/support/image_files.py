"""Writes images of each kind that people have, some of which PIL can read but not write."""

import io
import itertools
import struct
import zlib

import numpy as np
from PIL import Image

# The first row and column of each pass of an interlaced PNG, and its steps.
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]
# For each colour type, its channels and its bit depths.
PNG_TYPES = {0: (1, [1, 2, 4, 8, 16]), 2: (3, [8, 16]), 3: (1, [1, 2, 4, 8])}
PNG_TYPES |= {4: (2, [8, 16]), 6: (4, [8, 16])}


def noise(height, width, mode="RGB", seed=0):
    count = height * width * Image.getmodebands(mode)
    return Image.frombytes(mode, (width, height), np.random.default_rng(seed).bytes(count))


def encoded(image, form, **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def png_file(header, pixels, **extras):
    """`header` has the seven numbers of IHDR, and `extras` the chunks that follow it."""
    chunks = {"IHDR": struct.pack(">2I5B", *header), **extras, "IDAT": zlib.compress(pixels)}
    file = b"\x89PNG\r\n\x1a\n"
    for name, data in (chunks | {"IEND": b""}).items():
        body = name.encode() + data
        file += struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
    return file


def every_png(height, width):
    random = np.random.default_rng(0)
    for (kind, (channels, depths)), interlaced in itertools.product(PNG_TYPES.items(), [0, 1]):
        for depth in depths:
            most = 2**depth
            levels = random.integers(most, size=(height, width, channels))
            pixels = b""
            for top, left, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
                for row in levels[top::down, left::across]:
                    bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
                    pixels += b"\0" + np.packbits(bits.astype("u1")).tobytes()
            extras = {"gAMA": struct.pack(">I", 100_000)}
            if kind == 3:
                extras |= {"PLTE": random.bytes(3 * most), "tRNS": b"\0"}
            elif kind in (0, 2):
                extras["tRNS"] = levels[0, 0].astype(">u2").tobytes()
            header = (width, height, depth, kind, 0, 0, interlaced)
            yield f"{kind}-{depth}-{interlaced}.png", png_file(header, pixels, **extras)


def every_jpeg(height, width):
    turned = Image.Exif()
    turned[0x0112] = 6
    for name, mode, options in [
        ("grey.jpg", "L", {}),
        ("cmyk.jpg", "CMYK", {}),
        ("444.JPG", "RGB", {"subsampling": 0, "quality": 95}),
        ("422.jpeg", "RGB", {"subsampling": 1}),
        ("420.JPEG", "RGB", {"subsampling": 2}),
        ("progressive.jpg", "RGB", {"progressive": True}),
        ("rgb.jpg", "RGB", {"keep_rgb": True}),
        ("restarts.jpg", "RGB", {"restart_marker_rows": 1}),
        ("turned.jpg", "RGB", {"exif": turned}),
    ]:
        yield name, encoded(noise(height, width, mode), "jpeg", **options)
    plain = encoded(noise(height, width), "jpeg")
    yield "trailer.jpg", plain + b"a phone's video"
    yield "stray-bytes.jpg", plain.replace(b"\xff\xda", b"\0\1\xff\xda", 1)
    # Adobe's marker then says that the channels are YCCK, as Photoshop writes them.
    inks = bytearray(encoded(noise(height, width, "CMYK"), "jpeg"))
    inks[inks.index(b"Adobe") + 11] = 2
    yield "ycck.jpg", bytes(inks)


def write_files(folder, files):
    for name, content in dict(files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
