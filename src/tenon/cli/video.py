"""Streams frames to a GIF or an MP4 file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageOps

from tenon.storage.files import replacing

# Browsers slow a faster GIF down to ten frames a second.
_FASTEST_GIF = 50


@contextmanager
def filming(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    is_gif, times = path.suffix.lower() == ".gif", count()
    rate = Fraction(min(fps, _FASTEST_GIF) if is_gif else fps).limit_denominator(100)
    with (
        replacing(path) as partial,
        partial.open("wb") as file,
        av.open(file, "w", "gif" if is_gif else "mp4") as container,
    ):
        stream: Any = container.add_stream("gif" if is_gif else "h264", rate)
        codec = stream.codec_context

        def add(picture: np.ndarray) -> None:
            if not (time := next(times)):
                codec.pix_fmt = "pal8" if is_gif else "yuv420p"
                # H.264 needs an even height and width.
                codec.height, codec.width = (side + side % 2 for side in picture.shape[:2])
            image = ImageOps.pad(Image.fromarray(picture), (codec.width, codec.height))
            frame = _with_a_palette(image) if is_gif else av.VideoFrame.from_image(image)
            frame.pts = time
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())


def _with_a_palette(image: Image.Image) -> av.VideoFrame:
    """Gives a GIF frame its own palette, since FFmpeg would use one coarse palette for all."""
    indexed, palette = image.quantize(255, Image.Quantize.FASTOCTREE), np.full((256, 4), 255, "u1")
    colours = np.reshape(indexed.getpalette() or [], (-1, 3))
    palette[: len(colours), 1:] = colours
    return av.VideoFrame.from_ndarray((np.asarray(indexed), palette), "pal8")  # type: ignore[arg-type]
