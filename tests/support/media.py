"""Small files of each kind, and the content parts that carry them."""

import base64
import io

import av
import numpy as np
from PIL import Image, ImageDraw


def encoded(data):
    return base64.b64encode(data).decode()


def saved(picture, form="PNG", **options):
    picture.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def disc(colour, size=(96, 96)):
    picture = Image.new("RGB", size, "white")
    ImageDraw.Draw(picture).circle((size[0] / 2, size[1] / 2), min(size) * 0.4, colour)
    return picture


def noise(side=96, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8))


def pdf(*pages):
    return saved(pages[0], "PDF", save_all=True, append_images=pages[1:])


def video(pictures, form="mp4", codec="mpeg4", rate=5, rotation=0, mirrored=False, pixel_aspect=None):
    """Each picture is shown for one second."""
    with av.open(file := io.BytesIO(), "w", form) as container:
        stream = container.add_stream(codec, rate, width=pictures[0].width, height=pictures[0].height)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        for picture in [each for each in pictures for _ in range(rate)]:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return file.getvalue()


def tone(seconds, pitch=440, rate=16_000):
    return (np.sin(np.arange(round(seconds * rate)) * 2 * np.pi * pitch / rate) * 12_000).astype(np.int16)


def audio(samples, form="wav", codec="pcm_s16le", rate=16_000):
    with av.open(file := io.BytesIO(), "w", form) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def text_part(text):
    return {"type": "text", "text": text}


def image_part(picture):
    data = picture if isinstance(picture, bytes) else saved(picture)
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(data)}"}}


def pdf_part(data):
    return {
        "type": "file",
        "file": {"filename": "labs.pdf", "file_data": f"data:application/pdf;base64,{encoded(data)}"},
    }


def video_part(data):
    return {"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{encoded(data)}"}}


def audio_part(data):
    return {"type": "input_audio", "input_audio": {"data": encoded(data), "format": "wav"}}


def tensor_file(tensor):
    import torch

    torch.save(tensor, file := io.BytesIO())
    return encoded(file.getvalue())


def chat(*parts):
    return [{"role": "user", "content": [text_part(part) if isinstance(part, str) else part for part in parts]}]
