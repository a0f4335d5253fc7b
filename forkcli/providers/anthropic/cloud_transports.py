"""Messages on Bedrock and Vertex. The SDK's clients sign the requests.

Finding credentials blocks, so these are made in a thread.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

import anthropic

from forkcli.protocol.blocks import Json
from forkcli.providers.anthropic import clouds
from forkcli.providers.anthropic.request import Body
from forkcli.providers.anthropic.transport import Client, Transport
from forkcli.providers.provider import ModelError

API_VERSION = "2026-10-21"  # the SDK adds it only to bodies that it encodes itself
_AWS_ADVICE = f"Run `aws configure` or `aws sso login`, or set {clouds.BEDROCK_KEY}."
_GOOGLE_ADVICE = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def connect(cloud: str, model: str) -> Transport:
    if cloud == "vertex":
        return VertexTransport(None, None, "your Google credentials", {})
    kind = MantleTransport if model.startswith("anthropic.") else BedrockTransport
    key = clouds.bedrock_key()
    return kind(None, key, clouds.BEDROCK_KEY if key else "your AWS credentials", {"anthropic-version": API_VERSION})


class BedrockTransport(Transport):
    """The bedrock-runtime endpoint, which takes inference profiles such as `global.anthropic.claude-opus-5-6`."""

    _url_variable = "ANTHROPIC_BEDROCK_BASE_URL"
    _client_class: Callable[..., Client] = anthropic.AsyncAnthropicBedrock

    def _new_client(self, url: str | None, key: str | None, **options: Any) -> Client:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if not key:
            import boto3

            os.environ.pop(clouds.BEDROCK_KEY, None)  # the SDK would take an empty one for a key
            with _aws_errors():
                session = boto3.Session()
                if not session.get_credentials():
                    raise ModelError(f"There are no AWS credentials. {_AWS_ADVICE}")
            region = region or session.region_name
        if not region:
            raise ModelError("Bedrock needs a region. Set AWS_REGION, for example to us-east-1.")
        return self._client_class(base_url=url, api_key=key, aws_region=region, **options)

    def _path(self, model: str, *, streams: bool) -> str:
        return "anthropic/v1/messages"

    def _content(self, body: Body) -> Body | bytes:
        """A signature covers the whole body."""
        return body if self._secret else bytes(body)

    def _renew_token(self) -> bool:
        return False

    async def _post(self, path: str, headers: dict[str, str], **request: Any) -> Any:
        with contextlib.nullcontext() if self._secret else _aws_errors():
            return await super()._post(path, headers, **request)


class MantleTransport(BedrockTransport):
    """The bedrock-mantle endpoint, which takes ids with no profile, such as `anthropic.claude-opus-5-5`."""

    _url_variable = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"
    _client_class = anthropic.AsyncAnthropicBedrockMantle

    def _path(self, model: str, *, streams: bool) -> str:
        return "v1/messages"


class VertexTransport(Transport):
    _url_variable = "ANTHROPIC_VERTEX_BASE_URL"

    def _new_client(self, url: str | None, key: str | None, **options: Any) -> Client:
        import google.auth

        with _google_errors():
            self._credentials, own_project = google.auth.default(scopes=[_GOOGLE_SCOPE])
        if not (project := os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID") or own_project):
            raise ModelError("Vertex needs a Google Cloud project. Set ANTHROPIC_VERTEX_PROJECT_ID.")
        region = clouds.vertex_region()
        self._models = f"projects/{_segment(project)}/locations/{_segment(region)}/publishers/anthropic/models"
        return anthropic.AsyncAnthropicVertex(
            base_url=url, region=region, project_id=project, credentials=self._credentials, **options
        )

    def opening(self, model: str) -> Json:
        return {"anthropic_version": API_VERSION}

    def _path(self, model: str, *, streams: bool) -> str:
        return f"{self._models}/{_segment(model)}:{'streamRawPredict' if streams else 'rawPredict'}"

    def _renew_token(self) -> bool:
        self._credentials.token = None
        return True

    async def _post(self, path: str, headers: dict[str, str], **request: Any) -> Any:
        with _google_errors():
            return await super()._post(path, headers, **request)


def _segment(text: str) -> str:
    return quote(text, safe="@:")


@contextlib.contextmanager
def _aws_errors() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise ModelError(f"The AWS credentials cannot be used ({str(error).rstrip('.')}). {_AWS_ADVICE}") from None


@contextlib.contextmanager
def _google_errors() -> Iterator[None]:
    from google.auth.exceptions import GoogleAuthError

    try:
        yield
    except GoogleAuthError as error:
        said = str(error.args[0] if error.args else error).rstrip(".")
        raise ModelError(f"The Google credentials cannot be used ({said}). {_GOOGLE_ADVICE}") from None
