"""llama.cpp's server, set up for a model."""

import os
import socket
from typing import Any

import xllamacpp

from forkcli.model.local import tiny

TINY_CONTEXT = 8192
CONTEXT = 32768
SLOTS = 8


def parameters(path: str, key: str, *, is_tiny: bool) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path = path
    params.n_ctx = TINY_CONTEXT if is_tiny else CONTEXT
    params.n_parallel = SLOTS
    params.kv_unified = True
    params.hostnames = ["127.0.0.1"]
    params.port = _free_port()
    params.api_keys = [key]
    params.ui = False
    params.use_jinja = True
    params.warmup = False
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    if is_tiny:
        params.chat_template = tiny.chat_template()
        params.sampling.temp = 0.0
        if tiny.ADAPTER.exists():
            params.lora_adapters = [xllamacpp.CommonAdapterLoraInfo(str(tiny.ADAPTER), 1.0)]
    return params


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _threads() -> int:
    # Half of the processors: llama.cpp's threads spin, and crawl when they share a core.
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, processors // 2)
