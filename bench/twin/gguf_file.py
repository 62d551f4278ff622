"""Writes a GGUF file."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from twin.formats import TYPES, Tensor
from twin.weights import random_content


def text(value: str) -> bytes:
    data = value.encode()
    return struct.pack("<Q", len(data)) + data


def typed(value: object) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    if isinstance(value, list):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(text, value))
    array = np.asarray(value, {bool: np.bool_, int: np.uint32, float: np.float32}.get(type(value)))
    code = {"uint16": 2, "uint32": 4, "int32": 5, "float32": 6, "bool": 7, "uint64": 10}[array.dtype.name]
    return (struct.pack("<IIQ", 9, code, array.size) if array.ndim else struct.pack("<I", code)) + array.tobytes()


def write_gguf(path: Path, metadata: dict[str, object], tensors: list[Tensor], hollow: bool) -> None:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(text(key) + typed(value) for key, value in metadata.items())
    offsets, entries = [0], []
    for t in tensors:
        layout = f"<I{len(t.shape)}QIQ"
        entries.append(text(t.name) + struct.pack(layout, len(t.shape), *t.shape, TYPES[t.type][0], offsets[-1]))
        offsets.append(offsets[-1] + t.size + -t.size % 32)
    header += b"".join(entries)
    header += bytes(-len(header) % 32)
    path.write_bytes(header)
    os.truncate(path, len(header) + offsets[-1])

    def write(tensor: Tensor, offset: int) -> None:
        with path.open("r+b") as file:
            file.seek(len(header) + offset)
            parts = [tensor.content()] if tensor.content else random_content(tensor)
            if sum(file.write(np.ascontiguousarray(part)) for part in parts) != tensor.size:
                raise RuntimeError(f"{tensor.name} has the wrong size")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, [] if hollow else tensors, offsets))
    print(f"{path}  {path.stat().st_size / 1e9:.2f} GB")
