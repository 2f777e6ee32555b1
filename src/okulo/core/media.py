"""Read the user's pictures and videos, as they really come."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from okulo.core.errors import UsageError, warn

if TYPE_CHECKING:
    from PIL import Image

MAX_PIXELS = 50_000_000
FPS = 15
_PICTURES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_VIDEOS = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"}
_KINDS = "png, jpg, bmp, gif, webp, tif, ppm, mp4, mov, avi, mkv, webm or mpg"


class Shot(NamedTuple):
    frame: np.ndarray
    """[H, W, 3] bytes."""
    file: Path
    clip: Path
    """A video is one clip, and so are the still pictures of one folder."""
    fps: float = FPS


def files_in(path: Path) -> list[Path]:
    """That file, or the unhidden pictures and videos in and below that folder, with 2 before 10.

    A run's folder below it is left out, or a run would come to learn from its own videos.
    """
    if not path.exists():
        raise UsageError(f"There is no file or folder {path}.")
    if not path.is_dir():
        if path.suffix.lower() not in _PICTURES | _VIDEOS or not path.is_file():
            raise UsageError(f"{path} is not a picture or video. It must be {_KINDS}.")
        return [path]
    runs = [file.parent for file in path.glob("*/**/metrics.jsonl") if file.with_name("config.toml").exists()]
    found = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _PICTURES | _VIDEOS
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not any(map(file.is_relative_to, runs))
    ]
    if not found:
        raise UsageError(f"{path} holds no pictures or videos ({_KINDS}).")
    return sorted(found, key=lambda file: (_natural(str(file.parent)), _natural(file.name), file))


def read(path: Path) -> Iterator[Shot]:
    for file in files_in(path):
        count = 0
        try:
            for shot in (_video if file.suffix.lower() in _VIDEOS else _picture)(file):
                count += 1
                yield shot
        except UsageError:
            raise
        except Exception as error:  # decoders raise many kinds
            raise UsageError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}.") from error
        if not count:
            raise UsageError(f"Cannot read {file}: it holds no frames.")


def _natural(name: str) -> list[str | int]:
    return [
        int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", name.lower()))
    ]


def _check_size(file: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UsageError(f"{file} is {width}x{height}, and the limit is {MAX_PIXELS:,} pixels. Shrink it.")


def _picture(file: Path) -> Iterator[Shot]:
    from PIL import Image, ImageOps, ImageSequence

    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(file)
    with image:
        # A camera's JPEG may hold previews beside the picture.
        moves = getattr(image, "is_animated", False) and image.format != "MPO"
        for frame in ImageSequence.Iterator(image) if moves else [image]:
            _check_size(file, *frame.size)
            pixels = _as_rgb(ImageOps.exif_transpose(frame))
            fps = 1000 / (frame.info.get("duration") or 1000 / FPS)
            yield Shot(pixels, file, file if moves else file.parent, fps)


def _as_rgb(image: "Image.Image") -> np.ndarray:
    """Deep pixels are scaled to bytes, and whatever is transparent is black."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip them at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        brightest = 65535 if image.mode != "F" or values.max() > 255 else 255 if values.max() > 1 else 1
        if 0 < values.max() < brightest / 16:
            warn("Some 16-bit pictures use little of their range, and are nearly black. Scale them up.")
        return np.rint(values * (255 / brightest)).clip(0, 255).astype(np.uint8)[..., None].repeat(3, 2)
    if not image.has_transparency_data:
        return np.asarray(image.convert("RGB"))
    pixels = np.asarray(image.convert("RGBA"), np.uint16)
    return ((pixels[..., :3] * pixels[..., 3:] + 127) // 255).astype(np.uint8)


def _video(file: Path) -> Iterator[Shot]:
    import av

    # A playlist in disguise must not make the decoder fetch anything.
    with av.open(str(file.absolute()), container_options={"protocol_whitelist": "file"}) as container:
        for frame in container.decode(video=0) if container.streams.video else ():
            _check_size(file, frame.width, frame.height)
            pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            yield Shot(pixels, file, file, float(container.streams.video[0].average_rate or FPS))
