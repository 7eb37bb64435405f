"""The authors' .torch chunks. Only the frames that are asked for are read, and no code is run."""

import collections
import io
import math
import os
import pickle
import struct
import zipfile
import zlib
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from common import UserError
from methods.mvsplat.scene import Frame, Scene, checked, inverted
from methods.vision.cameras import camera_matrix
from methods.vision.images import read_image

_TYPES = {"ByteStorage": "u1", "FloatStorage": "<f4", "DoubleStorage": "<f8", "LongStorage": "<i8"}


class _Tensor(NamedTuple):
    """Where its values lie in the archive."""

    dtype: str
    member: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _TYPES:
            return _TYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, *layout: _Tensor(*storage, *layout[:3])
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is never run")

    def persistent_load(self, record: Any) -> tuple[str, str]:
        return record[1], record[2]


@lru_cache(maxsize=32)
def chunk_scenes(path: str) -> dict[str, dict[str, Any]]:
    try:
        listed = _Unpickler(io.BytesIO(_member(path, "data.pkl"))).load()
        return {str(scene["key"]): scene for scene in listed}
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(f"{path} is not a whole chunk of scenes: {error}") from None


@lru_cache(maxsize=32)
def _members(path: str) -> dict[str, zipfile.ZipInfo]:
    """Kept, since listing a chunk's thousands of frames takes longer than reading six."""
    with zipfile.ZipFile(path) as archive:
        return {member.filename.partition("/")[2]: member for member in archive.filelist}


def _member(path: str, name: str) -> bytes:
    """torch compresses nothing, so a member is a stretch of the file."""
    member = _members(path)[name]
    with open(path, "rb") as file:
        file.seek(member.header_offset)
        file.seek(sum(struct.unpack("<26xHH", file.read(30))), os.SEEK_CUR)  # name and padding
        stored = file.read(min(member.file_size, os.path.getsize(path)))
    if zlib.crc32(stored) != member.CRC:
        raise ValueError(f"the checksum of {name} is wrong")
    return stored


def _values(path: str, tensor: _Tensor) -> np.ndarray:
    try:
        stored, size = _member(path, f"data/{tensor.member}"), np.dtype(tensor.dtype).itemsize
        if (count := math.prod(tensor.shape)) * size > len(stored):
            raise ValueError("a tensor declares more values than are stored")
        strides = [size * stride for stride in tensor.strides] if count else None
        return np.ndarray(tensor.shape, tensor.dtype, stored, size * tensor.offset, strides)
    except (OSError, KeyError, ValueError, TypeError, AttributeError, struct.error) as error:
        raise UserError(f"{path} is cut short or damaged: {error}") from None


def _image(path: str, tensor: _Tensor, where: str) -> np.ndarray:
    return read_image(where, _values(path, tensor).tobytes())


def camera_of(row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """cam_to_world and K, from fx, fy, cx, cy, two zeros, and world-to-camera by rows."""
    return inverted(row[6:].reshape(3, 4).astype(float)), camera_matrix(*row[:4])


def open_scene(path: str, key: str) -> Scene:
    where = f"{Path(path)}, scene {key}"
    try:
        scene = chunk_scenes(path).get(key)
    except UserError as error:  # each of its scenes counts as unreadable
        raise UserError(f"scene {key}: {error}") from None
    if scene is None:
        raise UserError(f"{where}: index.json lists it, but the chunk does not hold it")
    if missing := {"cameras", "images"} - scene.keys():
        raise UserError(f"{where} has no '{min(missing)}'")
    cameras, images = _values(path, scene["cameras"]), scene["images"]
    if cameras.shape != (len(images), 18):
        raise UserError(f"{where} has {len(images)} images, but cameras of shape {cameras.shape}")
    frames = [
        Frame(n, partial(_image, path, image, f"{where}, frame {n}"), *camera_of(row))
        for n, (image, row) in enumerate(zip(images, cameras, strict=True))
    ]
    return checked(where, frames, len(frames))
