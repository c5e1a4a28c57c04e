"""A tree of plain data as an ``.npz`` file."""

from __future__ import annotations

import json
import os
import shutil
import zipfile
from pathlib import Path
from uuid import uuid4

import numpy as np

from tracereg.storage.codecs import Plain


def write(tree: Plain, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Plain] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        name = f"array{len(arrays)}"
        arrays[name] = array
        return {"array": name}

    text = json.dumps(tree, default=set_aside)
    # A save that fails half way must not destroy the file that it replaces.
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(file, tracereg=np.frombuffer(text.encode(), np.uint8), **arrays)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def read(path: str | os.PathLike[str]) -> Plain:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return json.loads(
                archive["tracereg"].tobytes(),
                object_hook=lambda node: archive[node["array"]] if "array" in node else node,
            )
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{os.fspath(path)!r} is not a whole file written by save().") from error
