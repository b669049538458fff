"""Writes video and idx files for tests."""

import av
import numpy as np


def save_clip(path, pictures, sound=None, fps=25, rotation=0):
    """`pictures` are grey, [frames, height, width], and `sound` is at 16 kHz."""
    with av.open(path, "w") as container:
        video = container.add_stream("mpeg4" if path.suffix == ".mp4" else "ffv1", fps)
        video.codec_context.height, video.codec_context.width = pictures.shape[1:]
        if rotation:
            video.set_display_rotation(rotation)
        if sound is not None:
            audio = container.add_stream("aac" if path.suffix == ".mp4" else "flac", 16000, layout="mono")
            frame = av.AudioFrame.from_ndarray(sound[None].astype(np.float32), "flt", "mono")
            frame.sample_rate, frame.pts = 16000, 0
            container.mux([*audio.encode(frame), *audio.encode()])
        for picture in pictures:
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture.astype(np.uint8), "gray")))
        container.mux(video.encode())
    return path


def save_idx(path, array, pack=bytes):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(pack(header + array.astype(np.uint8).tobytes()))
