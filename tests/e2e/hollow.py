"""Flash-Next as published, with a hole for its weights."""

import csv
import io
import struct

from program import ROOT, TINY

FLASH_NEXT = {
    "block_count": 48,
    "embedding_length": 2560,
    "attention.head_count": 24,
    "attention.indexer.top_k": 2048,
    "ssm.group_count": 16,
    "ssm.time_step_rank": 48,
    "ssm.inner_size": 6144,
    "expert_count": 512,
    "expert_used_count": 10,
    "expert_feed_forward_length": 640,
    "expert_shared_feed_forward_length": 640,
    "hyper_connection.low_rank": 320,
    "ple.heads_per_ngram": 8,
    "embedding_length_per_layer_input": 160,
}


def tiny_values():
    """Each key of the tiny Flash-Next, with its value as encoded."""
    data = TINY.read_bytes()
    file = io.BytesIO(data)

    def number(form):
        return struct.unpack(form, file.read(struct.calcsize(form)))[-1]

    def skip(kind):
        if kind == 9:
            element = number("<I")
            return [skip(element) for _ in range(number("<Q"))]
        return file.read(number("<Q") if kind == 8 else [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8][kind])

    values = {}
    for _ in range(number("<IIQQ")):
        key, start = skip(8).decode(), file.tell()
        skip(number("<I"))
        values[key] = data[start : file.tell()]
    return values


def write_hollow(path, size, more_values=None):
    """The published file of that size, with a hole for its weights."""
    changes = {key: struct.pack("<II", 4, value) for key, value in FLASH_NEXT.items()} | {
        "attention.compress_ratios": struct.pack("<IIQ48i", 9, 5, 48, *[4] * 48),
        "ple.head_vocab_sizes": struct.pack("<IIQ16Q", 9, 10, 16, *[20_000_003] * 16),
        "ple.head_offsets": struct.pack("<IIQ16Q", 9, 10, 16, *[0] * 16),
    }
    values = tiny_values() | {f"qwen4exp.{key}": value for key, value in changes.items()} | (more_values or {})
    values.pop("qwen4exp.attention.recurrent_layers", None)
    lines = (ROOT / f"bench/data/tensors-gsq-rco-{size}.tsv").read_text().splitlines()[1:]
    tensors = list(csv.DictReader(lines, delimiter="\t"))

    def text(name):
        return struct.pack("<Q", len(name)) + name.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(values)) + b"".join(text(k) + values[k] for k in values)
    end = 0
    for tensor in tensors:
        shape = [int(extent) for extent in tensor["shape"].split("x")]
        header += text(tensor["name"]) + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape, int(tensor["type_id"]), end
        )
        end += -(-int(tensor["bytes"]) // 32) * 32
    with path.open("wb") as file:
        file.write(header)
        file.truncate(-(-len(header) // 32) * 32 + end)
    return tensors
