"""`--ngram-table`, for models that are published without theirs."""

import numpy as np
from model_file import ModelFile
from program import COMPLETIONS, TINY


def test_a_model_without_its_table_takes_it_from_another_file(moraine, tmp_path):
    model = ModelFile(TINY)
    del model.tensors["per_layer_token_embd.weight"]
    bare = model.write(tmp_path / "tiny-noPLE.gguf")
    assert "--ngram-table" in moraine.fail("plan", *moraine.on(bare), "--context", 256)
    assert "absent.gguf" in moraine.fail("plan", *moraine.on(bare), "--ngram-table", "absent.gguf")
    moraine.succeed("plan", *moraine.on(bare), "--context", 256, "--ngram-table", TINY)

    def logits(path, *flags):
        files = "--tokens", tmp_path / "in.npy", "--out", tmp_path / "out.npy"
        moraine.succeed("logits", *moraine.on(path), "--context", 256, "--threads", 1, *files, *flags)
        return np.load(tmp_path / "out.npy")

    np.save(tmp_path / "in.npy", np.arange(40, 80, dtype=np.int32))
    assert np.array_equal(logits(bare, "--ngram-table", TINY), logits(TINY))
    with moraine.serve(bare, "--context", 256, "--ngram-table", TINY) as server:
        assert (
            server.post(COMPLETIONS, prompt=[40, 41], max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2
        )
