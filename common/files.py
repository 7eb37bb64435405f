"""Reading files as people save them, and writing files that are either whole or absent."""

import codecs
import os
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch

from common.errors import UserError

FORMAT_VERSION = 1  # of our checkpoints


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a BOM, else Windows-1252. Lines end in a bare newline."""
    raw = read_bytes(path)
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if utf16 else ("utf-8-sig", "cp1252"):
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise UserError(f"{path} is not a text file; save it as UTF-8")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Until the block has ended and the data is on disk, `path` keeps its old content."""
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
        folder = os.open(path.parent, os.O_RDONLY)  # the rename must be on disk too
        os.fsync(folder)
        os.close(folder)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save hides it
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"cannot write {path}: {cause.strerror}") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def read_torch_file(path: Path, remedy: str = "use another copy") -> dict[str, Any]:
    """A dict saved by torch, on the CPU. Nothing in the file is run."""
    try:
        if zipfile.is_zipfile(path) and zipfile.ZipFile(path).testzip() is not None:
            raise zipfile.BadZipFile  # torch itself would load a flipped bit
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except pickle.UnpicklingError:
        cause = "is not a checkpoint, or holds objects other than tensors and plain values"
        raise UserError(f"{path} {cause}, which are never unpickled; {remedy}") from None
    except Exception:  # torch raises half a dozen kinds, by where the damage lies
        raise UserError(f"{path} is cut short or damaged; {remedy}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds a {type(content).__name__}, not a checkpoint")
    if content.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(f"{path} is of format {content['format_version']}; update this code")
    return content
