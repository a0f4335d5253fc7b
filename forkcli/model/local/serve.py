"""The engine's process. It reads its order from stdin, says on stdout where it listens, and ends when stdin does."""

import json
import os
import sys

import xllamacpp

from forkcli.model.local import llama


def main() -> None:
    order = json.loads(sys.stdin.readline())
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # llama.cpp logs to both.
    params = llama.parameters(order["path"], order["key"], is_tiny=order["tiny"])
    server = xllamacpp.Server(params)
    ready = {"url": server.listening_address, "context": params.n_ctx, "slots": params.n_parallel}
    print(json.dumps(ready), file=answer, flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
