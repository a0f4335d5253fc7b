"""Bedrock and Vertex on loopback: their paths, credentials and fields, in front of the strict Messages API."""

import json
import re
from urllib.parse import unquote

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.api import Api, Request, _fail, _send

BEDROCK_KEY = "bedrock-stand-in-key"
AWS_KEYS = ("AKIASTANDIN", "aws-stand-in-secret")
REGION = "us-east-1"
_SIGNING_NAMES = {"/runtime/anthropic/v1/messages": "bedrock", "/mantle/v1/messages": "bedrock-mantle"}
_VERTEX = re.compile(r"/v1/projects/my-project/locations/[\w-]+/publishers/anthropic/models/(.+):(streamR|r)awPredict")


class Clouds(Api):
    def __init__(self, model):
        super().__init__(model)
        self.paths = []
        self.tokens_issued = 0
        self.google_token = None  # the one that is valid
        self.issues_tokens = True
        self.least_max_tokens = 0

    async def _route(self, path, headers, raw, writer):
        if path == "/token":
            self._issue_token(writer)
        elif path in _SIGNING_NAMES:
            await self._bedrock(path, headers, raw, writer)
        elif match := _VERTEX.fullmatch(path):
            await self._vertex(match, headers, json.loads(raw), writer)
        else:
            _fail(writer, 404, f"no such route: {path}")
        await writer.drain()

    def _issue_token(self, writer):
        if not self.issues_tokens:
            return _send(writer, 400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."})
        self.tokens_issued += 1
        self.google_token = f"google-token-{self.tokens_issued}"
        return _send(writer, 200, {"access_token": self.google_token, "expires_in": 3600})

    async def _bedrock(self, path, headers, raw, writer):
        body, prefix = json.loads(raw), "anthropic." if "mantle" in path else r"(\w+\.anthropic\.|arn:)"
        if headers.get("authorization") != f"Bearer {BEDROCK_KEY}" and not self._is_signed(path, headers, raw):
            return _send(writer, 403, {"message": "The security token included in the request is invalid."})
        if not (headers.get("anthropic-version") and re.match(prefix, body["model"])):
            return _send(writer, 400, {"message": "The model identifier or the version is invalid."})
        return await self._answer(path, body, headers, writer)

    def _is_signed(self, path, headers, raw):
        given = re.search(r"SignedHeaders=(.+), Signature=(\w+)", headers.get("authorization", ""))
        if not given:
            return False
        request = AWSRequest("POST", self.url + path, {name: headers[name] for name in given[1].split(";")}, raw)
        request.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(Credentials(*AWS_KEYS), _SIGNING_NAMES[path], REGION)
        return given[2] == signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)

    async def _vertex(self, match, headers, body, writer):
        if headers.get("authorization") != f"Bearer {self.google_token}":
            return _send(writer, 401, [{"error": {"code": 401, "message": "Invalid authentication credentials."}}])
        streams = match[2] == "streamR"
        if "model" in body or not body.pop("anthropic_version", None) or streams != bool(body.get("stream")):
            return _fail(writer, 400, "Vertex takes anthropic_version and no model, and streams at streamRawPredict")
        return await self._answer(match[0], body | {"model": unquote(match[1])}, headers, writer)

    async def _answer(self, path, body, headers, writer):
        self.paths.append(path)
        if "x-api-key" in headers:
            return _fail(writer, 400, "Anthropic's key was sent to a cloud")
        if body["max_tokens"] < self.least_max_tokens:
            return _fail(writer, 400, "max_tokens: Input should be greater than or equal to 1")
        return await self._message(Request(body, self.clock(), headers), headers, writer)
