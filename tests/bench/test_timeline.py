"""How bench/timeline.py reads records and charges time."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def timeline(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "bench")
    return importlib.import_module("timeline")


def test_a_moment_goes_to_the_kernel_that_ends_first(timeline):
    spans = [(0, 3, "early"), (2, 9, "waiting"), (4, 5, "short"), (8, 12, "copy"), (14, 30, "late"), (25, 26, "after")]
    charged = timeline.charges([timeline.Interval(*each) for each in spans], timeline.Interval(1, 20, "phase"))
    assert charged == {"early": 2, "waiting": 5, "short": 1, "copy": 3, "idle": 2, "late": 6}


def test_kernels_of_all_formats_share_a_name(timeline, tmp_path):
    product = (
        "void moraine::cuda::matmul_codes<moraine::format::{}, moraine::layout::rows, 128, a::b>(a::product, a::b)"
    )
    names = [product.format("q4_0"), product.format("iq2_xs"), "a::(anonymous namespace)::copy_kernel(int*)", "copy"]
    path = tmp_path / "timeline.tsv"
    path.write_text("".join(f"{9 - i}000000000\t10000000000\t7\t1x1\t{name}\n" for i, name in enumerate(names)))
    records = timeline.read_records(path)
    assert [each.name for each in records] == ["copy", "copy_kernel", "matmul_codes rows 128", "matmul_codes rows 128"]
    assert records[0][:2] == (6, 10)
