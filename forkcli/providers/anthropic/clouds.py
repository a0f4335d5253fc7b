"""Claude on Amazon Bedrock and Google's Vertex AI: what can be known without the SDK, which is slow to import."""

import os
from dataclasses import replace
from importlib.util import find_spec

from forkcli.protocol.errors import BadInputError
from forkcli.providers.anthropic import catalog
from forkcli.providers.spec import Spec

BEDROCK_IDS = ("anthropic.", "us.anthropic.", "eu.anthropic.", "global.anthropic.", "arn:aws")
BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"
_REGIONAL, _GOV_CLOUD = 1.1, 1.2  # factors on the prices of the global endpoints


def bedrock_key() -> str | None:
    return os.environ.get(BEDROCK_KEY, "").strip() or None


def vertex_region() -> str:
    return os.environ.get("CLOUD_ML_REGION", "").strip() or "global"


def model_id(cloud: str, model: str) -> str:
    """On Bedrock, a model's ordinary name stands for its global inference profile."""
    return f"global.anthropic.{model}" if cloud == "bedrock" and model.startswith("claude-") else model


def check(cloud: str, model: str) -> None:
    if not (catalog.is_claude(model) or (cloud == "bedrock" and model.startswith("arn:"))):
        raise BadInputError(f"Name a Claude model after `{cloud}:`, as in `--model {cloud}:claude-opus-5-6`.")
    if cloud == "bedrock" and not (bedrock_key() or find_spec("boto3")):
        raise BadInputError(f"Bedrock needs a key in {BEDROCK_KEY}, or for AWS credentials {_extra(cloud)}")
    if cloud == "vertex" and not all(map(find_spec, ("requests", "google", "google.auth"))):
        raise BadInputError(f"Vertex needs {_extra(cloud)}")


def spec_of(cloud: str, model: str) -> Spec:
    """An application inference profile's ARN does not name its model, so it counts as a Claude of unknown price."""
    spec = catalog.spec_of(model) if catalog.is_claude(model) else catalog.UNLISTED_CLAUDE
    if cloud == "vertex":
        return replace(spec, search_fee=catalog.SEARCH_FEE).with_surcharge(
            1 if vertex_region() == "global" else _REGIONAL
        )
    place = model.rpartition("/")[2].partition(".")[0]
    return spec.with_surcharge({"global": 1, "us-gov": _GOV_CLOUD}.get(place, _REGIONAL))


def _extra(name: str) -> str:
    return f'the extra `{name}`. In forkagent\'s clone, run `pip install ".[{name}]"`.'
