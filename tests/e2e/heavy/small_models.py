"""Small public models from the Hugging Face hub, converted to the formats that llama.cpp and Backstop load."""

import json
from pathlib import Path

import gguf
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime import InferenceSession  # type: ignore[import-untyped]

CHAT_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER_REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def download_file(repository: str, name: str) -> Path:
    return Path(hf_hub_download(repository, name))


def write_chat_model(path: Path) -> None:
    """Converts the publisher's safetensors to GGUF. llama.cpp's own converter would need PyTorch."""
    config, tokenizer, settings = (
        json.loads(download_file(CHAT_REPOSITORY, name).read_bytes())
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(settings["chat_template"])

    file = download_file(CHAT_REPOSITORY, "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in json.loads(file[8:start]).items():
        if name == "__metadata__":
            continue
        first, last = tensor["data_offsets"]
        # A bfloat16 is the upper half of a float32.
        upper_bits = np.frombuffer(file[start + first : start + last], "<u2")
        values = (upper_bits.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring values, where the original pairs the two halves of a head.
            half_dimension = config["hidden_size"] // config["num_attention_heads"] // 2
            values = values.reshape(-1, 2, half_dimension, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        gguf_name = str(names.get_name(name, try_suffixes=[".weight"]))
        writer.add_tensor(gguf_name, values.astype(np.float16) if values.ndim == 2 else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_classifier(path: Path, examples: list[str]) -> None:
    """Writes a sentence encoder with a linear head: each output is the similarity to one lower-case example."""
    model = onnx.load(download_file(ENCODER_REPOSITORY, "onnx/model_quantized.onnx"))
    vocabulary = json.loads(download_file(ENCODER_REPOSITORY, "tokenizer.json").read_bytes())["model"]["vocab"]
    encoder = InferenceSession(model.SerializeToString())
    directions = []
    for example in examples:
        ids = np.array([[vocabulary[word] for word in f"[CLS] {example} [SEP]".split()]])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = np.asarray(encoder.run(None, inputs))[0, 0].mean(axis=0)
        directions.append(mean / np.linalg.norm(mean))
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(4 * np.stack(directions, axis=1), "head"))
    graph.node.append(helper.make_node("ReduceMean", [graph.output.pop().name], ["mean"], axes=[1], keepdims=0))
    graph.node.append(helper.make_node("MatMul", ["mean", "head"], ["logits"]))
    graph.output.append(helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", len(examples)]))
    onnx.save(model, path)


def write_keyword_classifier(path: Path, word: str) -> None:
    """Writes a classifier whose second output is highest if the input has `word`. It is fast even in a debug build."""
    vocabulary = json.loads(download_file(ENCODER_REPOSITORY, "tokenizer.json").read_bytes())["model"]["vocab"]
    table = np.tile(np.array([10, 0], np.float32), (len(vocabulary), 1))
    table[vocabulary[word], 1] = 20
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "input_ids"], ["scores"]),
            helper.make_node("ReduceMax", ["scores"], ["logits"], axes=[1], keepdims=0),
        ],
        "spotter",
        [helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, ["batch", "tokens"])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(table, "table")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), path)
