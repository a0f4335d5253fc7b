"""Turns SmolLM2's bf16 safetensors into an 8-bit GGUF file, with numpy alone."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from forkcli.protocol.blocks import Json

SOURCES = ("config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors")

Tensor = NDArray[np.float32]


def convert(sources: Mapping[str, Path], target: Path, progress: Callable[[int, int], None]) -> None:
    """`sources` has a path for each of `SOURCES`. Damaged ones raise ValueError or KeyError."""
    config, settings, tokenizer = (json.loads(sources[name].read_bytes()) for name in SOURCES[:3])
    writer = gguf.GGUFWriter(target, "llama")
    _describe(writer, config)
    _add_vocabulary(writer, config, tokenizer)
    writer.add_chat_template(settings["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for source, tensor in _tensors(sources["model.safetensors"], progress):
        name = names.get_name(source, try_suffixes=(".weight",))
        if name is None:
            raise ValueError(f"unknown tensor {source}")
        if count := heads.get(source.split(".")[-2]):
            tensor = interleave(tensor, count)
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
    write(writer)


def write(writer: gguf.GGUFWriter) -> None:
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def interleave(rows: Tensor, heads: int) -> Tensor:
    """Reorder a query or key matrix: transformers rotates the halves of a head, and llama.cpp its pairs."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def _describe(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_vocabulary(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(path: Path, progress: Callable[[int, int], None]) -> Iterator[tuple[str, Tensor]]:
    # The safetensors library cannot give bf16 to numpy, which has no such type.
    data = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    index = json.loads(data[8:start].tobytes())
    index.pop("__metadata__", None)
    for name, entry in sorted(index.items(), key=lambda item: item[1]["data_offsets"]):
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}, not BF16")
        begin, end = (start + offset for offset in entry["data_offsets"])
        upper_halves = np.asarray(data[begin:end]).view("<u2").astype(np.uint32)
        yield name, (upper_halves << 16).view(np.float32).reshape(entry["shape"])
        progress(end, len(data))
