"""Language models, as they are exported or brought."""

import numpy as np
import onnx
import pytest
import transformers

from quantbench.errors import BadModel, BadSpec
from quantbench.schema.assets import Decoder
from quantbench_workers.jobs.standalone import compress_standalone
from quantbench_workers.models.check import inspect_model
from quantbench_workers.models.decoders import export
from quantbench_workers.runtimes.onnxruntime.session import Session
from tests.language import (
    FAMILIES,
    concatenating_decoder,
    exported,
    request_for,
    save_decoder,
    save_gguf,
    torch_logits,
)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_one_graph_that_follows_torch_on_its_cache(family, tmp_path):
    folder = save_decoder(tmp_path / family, family)
    found = exported(folder)
    session, decoder = Session(found.files[found.entry], 1, {}), found.summary.decoder
    ids = np.random.default_rng(1).integers(96, size=(1, 64))

    names = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    empty = np.zeros((1, decoder.heads, 0, decoder.head_size), np.float32)
    given, logits = {f"present.{name}": empty for name in names}, []
    for start, end in ((0, 30), (30, 31), (31, 64)):
        given = session.run(
            {f"past_key_values.{name}": given[f"present.{name}"] for name in names}
            | {"input_ids": ids[:, start:end], "position_ids": np.arange(start, end)[None]}
            | {"attention_mask": np.ones((1, end), np.int64)}
        )
        logits.append(given["logits"])

    np.testing.assert_allclose(np.hstack(logits), torch_logits(folder, ids), atol=2e-4)
    assert (decoder.vocabulary, decoder.context, found.summary.kind) == (96, 64, "transformers")
    assert found.summary.operators["GroupQueryAttention"] == 2


def test_a_tied_table_is_stored_once_and_no_layer_keeps_its_reshaping(llama):
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    summary = exported(llama).summary

    assert summary.parameters == pytest.approx(model.num_parameters(), abs=64)
    assert summary.operators["Reshape"] == 3  # those of the rotary tables


def test_angles_that_change_past_a_length_end_the_context_there(tmp_path):
    factors = {"short_factor": [1.5] * 8, "long_factor": [4.0] * 8}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, **factors}
    folder = save_decoder(
        tmp_path / "phi", "phi3", rope_parameters=rope, original_max_position_embeddings=32
    )
    assert exported(folder).summary.decoder.context == 32


def test_an_export_that_strays_from_torch_is_refused(tmp_path, monkeypatch):
    def forget_the_window(model):
        for node in model.graph:
            node.attributes.pop("local_window_size", None)

    monkeypatch.setattr(export, "tighten_decoder", forget_the_window)
    with pytest.raises(BadModel, match="matches torch's logits to only"):
        exported(save_decoder(tmp_path / "gemma", "gemma2"))


def test_a_family_with_attention_of_its_own_is_refused_with_a_remedy(tmp_path):
    config = transformers.BloomConfig(vocab_size=32, hidden_size=16, n_layer=1, n_head=2)
    transformers.BloomForCausalLM(config).save_pretrained(tmp_path / "bloom")
    with pytest.raises(BadModel, match=r"attention is of its own.*onnxruntime-genai"):
        exported(tmp_path / "bloom")


def test_an_encoder_decoder_is_refused_for_what_it_is(tmp_path):
    config = transformers.T5Config(vocab_size=9, d_model=8, d_kv=4, d_ff=8, num_layers=1)
    transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path / "t5")
    with pytest.raises(BadModel, match=r"is an encoder-decoder.*cross-attention"):
        exported(tmp_path / "t5")


def test_a_bare_file_is_a_language_model_unless_its_cache_comes_as_arrays(tmp_path, workspace):
    onnx.save(concatenating_decoder(), model := tmp_path / "model.onnx")
    ids, cache = np.ones((4, 600), np.int64), np.zeros((4, 1, 2, 16), np.float32)
    np.savez(tokens := tmp_path / "tokens.npz", input_ids=ids)
    past = {f"past_key_values.0.{part}": cache for part in ("key", "value")}
    np.savez(arrays := tmp_path / "arrays.npz", input_ids=ids, **past)

    assert exported(model).summary.decoder == Decoder(
        vocabulary=96, heads=1, head_size=16, weights=2 * 96 * 16
    )
    workloads = [request_for(workspace, model, x).workload.name for x in (tokens, arrays, None)]
    assert workloads == ["text-generation", "inference", "inference"]


@pytest.mark.parametrize(
    "spec",
    [
        {"text": {"window": 65}},
        {"sweep": {"prompt_lengths": [8, 65]}},
        {"sweep": {"context_depths": 64}},
    ],
)
def test_more_tokens_than_the_context_holds_are_refused_at_once(spec, llama, text, workspace):
    with pytest.raises(BadSpec, match="needs 65 tokens, and the model's context holds 64"):
        request_for(workspace, llama, text, **spec)


def test_its_defaults_give_way_to_whatever_is_stated(llama, text, workspace):
    usual = request_for(workspace, llama, text).spec
    stated = request_for(
        workspace, llama, text, variants=["int8", "sparse"], sweep={"batch_sizes": [1, 8]}
    ).spec

    assert [each.name for each in usual.variants] == ["fp32", "int8-weights", "int4-weights"]
    assert [each.name for each in stated.variants] == ["fp32", "int8", "sparse"]
    assert (usual.sweep.batch_sizes, stated.sweep.batch_sizes) == ((1,), (1, 8))


def test_a_gguf_file_is_a_variant_that_brings_its_runtime(llama, text, workspace, tmp_path):
    file = save_gguf(llama, tmp_path / "q8.gguf", "Q8_0")
    request = request_for(workspace, llama, text, {"theirs": file})

    assert request.spec.runtimes == ("onnxruntime-cpu", "llama-cpp")
    assert request.brought["theirs"].summary.decoder.bytes_by_type.keys() == {"Q8_0", "F32"}
    with pytest.raises(BadModel, match="can be a variant, but not the model"):
        request_for(workspace, file, text)
    with pytest.raises(BadSpec, match="runs only a GGUF file, and there is none"):
        request_for(workspace, llama, text, runtimes=["llama-cpp"])


@pytest.mark.parametrize("kept", [10, 200, 5000, -100])
def test_a_gguf_file_that_was_cut_short_is_refused(kept, llama, tmp_path):
    file = save_gguf(llama, tmp_path / "model.gguf")
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(BadModel, match="truncated or damaged GGUF"):
        inspect_model(file, file.name, tmp_path)


def test_weights_are_counted_once_whether_packed_or_stored_twice(llama, text, workspace, tmp_path):
    for preset in ("int4-weights", "fp16"):
        request = request_for(workspace, llama, text, variants=[preset])
        request = request.model_copy(update={"calibration": request.data})
        file = workspace.store.checkout(
            compress_standalone(preset, request, workspace).file, tmp_path / preset
        )
        weights = inspect_model(file, preset, tmp_path).summary.decoder.weights

        assert weights == pytest.approx(96 * 64 + 2 * (2 * 64 + 2 * 32 + 3 * 128) * 64, abs=16)


def test_a_variant_with_another_vocabulary_is_refused(llama, text, workspace, tmp_path):
    other = save_decoder(tmp_path / "other", vocab_size=128)
    with pytest.raises(BadModel, match="another vocabulary"):
        request_for(workspace, llama, text, {"theirs": other})
