"""A GGUF file of F32 and F16 tensors that a test can change and write again."""

import io
import struct
from pathlib import Path
from typing import Any

import numpy as np

NUMBERS = dict(zip([*range(8), 10, 11, 12], map(np.dtype, "u1 i1 u2 i2 u4 i4 f4 ? u8 i8 f8".split()), strict=True))
KINDS = {dtype: kind for kind, dtype in NUMBERS.items()}
TEXT, ARRAY, ALIGNMENT = 8, 9, 32
FORMATS = [np.dtype("f4"), np.dtype("f2")]


def encoded_text(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def encoded(value: Any) -> bytes:
    """Python's own numbers become 32 bits wide; NumPy's keep their type."""
    if isinstance(value, str):
        return struct.pack("<I", TEXT) + encoded_text(value)
    if isinstance(value, list) and isinstance(value[0], str):
        return struct.pack("<IIQ", ARRAY, TEXT, len(value)) + b"".join(map(encoded_text, value))
    numbers = np.asarray(value)
    if not isinstance(value, np.ndarray | np.generic):
        numbers = numbers.astype({"b": "?", "i": "i4", "f": "f4"}[numbers.dtype.kind])
    kind = KINDS[numbers.dtype]
    return (
        struct.pack("<IIQ", ARRAY, kind, numbers.size) if numbers.ndim else struct.pack("<I", kind)
    ) + numbers.tobytes()


class ModelFile:
    """`keys` by their whole names, and `tensors` with the slowest axis first."""

    def __init__(self, path: Path) -> None:
        self._data = io.BytesIO(path.read_bytes()[8:])
        tensors, keys = self._unpack("QQ")
        self.keys = {self._text(): self._value(*self._unpack("I")) for _ in range(keys)}
        table = [(self._text(), self._unpack("Q" * self._unpack("I")[0]), *self._unpack("IQ")) for _ in range(tensors)]
        self._data.read(-(self._data.tell() + 8) % ALIGNMENT)
        body = self._data.read()
        self.tensors = {
            name: np.frombuffer(body, FORMATS[kind], np.prod(shape), offset).reshape(shape[::-1])
            for name, shape, kind, offset in table
        }
        self.prefix = self.keys["general.architecture"] + "."

    def _unpack(self, codes: str) -> tuple[int, ...]:
        return struct.unpack("<" + codes, self._data.read(struct.calcsize("<" + codes)))

    def _text(self) -> str:
        return self._data.read(*self._unpack("Q")).decode()

    def _value(self, kind: int) -> Any:
        if kind == TEXT:
            return self._text()
        if kind != ARRAY:
            return np.frombuffer(self._data.read(NUMBERS[kind].itemsize), NUMBERS[kind])[0]
        kind, count = self._unpack("IQ")
        values = [self._value(kind) for _ in range(count)]
        return values if kind == TEXT else np.array(values, NUMBERS[kind])

    def __getitem__(self, key: str) -> Any:
        return self.keys[self.prefix + key]

    def set(self, keys: dict[str, Any]) -> "ModelFile":
        """Under the architecture's name. `None` removes a key."""
        merged = self.keys | {self.prefix + key: value for key, value in keys.items()}
        self.keys = {key: value for key, value in merged.items() if value is not None}
        return self

    def stack(self, joined: str, *parts: str, axis: int = 0) -> None:
        """In each layer that has the parts."""
        layers = [name.removesuffix(parts[0]) for name in self.tensors if name.endswith("." + parts[0])]
        assert layers
        for layer in layers:
            self.tensors[layer + joined] = np.concatenate([self.tensors.pop(layer + part) for part in parts], axis)

    def write(self, path: Path) -> Path:
        head = b"GGUF" + struct.pack("<IQQ", 3, len(self.tensors), len(self.keys))
        head += b"".join(encoded_text(key) + encoded(value) for key, value in self.keys.items())
        body = bytearray()
        for name, values in self.tensors.items():
            layout = values.ndim, *values.shape[::-1], FORMATS.index(values.dtype), len(body)
            head += encoded_text(name) + struct.pack(f"<I{values.ndim}QIQ", *layout)
            body += values.tobytes() + bytes(-values.nbytes % ALIGNMENT)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(head + bytes(-len(head) % ALIGNMENT) + body)
        return path
