"""The usual AWS settings. botocore finds credentials and endpoints, and signs, but sends nothing.

It reads every source of credentials that the AWS tools do, starts no threads, and works in a
forked DataLoader worker.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from ...config.settings import flag
from ...errors import InvalidInput, missing_extra
from .base import Account, Options, Request

try:
    import botocore.session
    from botocore import exceptions
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.config import Config
    from botocore.httpsession import get_cert_path
except ImportError as error:
    raise missing_extra("an s3:// URL", "s3") from error

_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_KEYS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
}


class _Place(NamedTuple):
    """This is a bucket's URL, with the service and the region that a signature must name."""

    url: str
    service: str
    region: str


class _Found(Exception):
    """This stops one of botocore's requests, once it has worked out where that would go."""

    def __init__(self, place: _Place) -> None:
        self.place = place


class _Signer(S3SigV4Auth):  # type: ignore[misc]
    def payload(self, request: Any) -> str:
        """The signature covers the header with the body's checksum, and so the body."""
        return "UNSIGNED-PAYLOAD"


class Aws(Account):
    VARIABLES = ("AWS_", "REQUESTS_CA_BUNDLE", "SSL_CERT_")
    TO_CHECK = (
        "your AWS credentials, region and endpoint. A public bucket may need "
        "AWS_NO_SIGN_REQUEST=1, and one whose readers pay, AWS_REQUEST_PAYER=requester"
    )

    def __init__(self, options: Options) -> None:
        given = {**(options.get("client_kwargs") or {}), **options}
        self._session = botocore.session.Session(profile=given.get("profile"))
        if (keys := [given.get(short) or given.get(long) for short, long in _KEYS.items()])[0]:
            self._session.set_credentials(*keys)
        self.is_anonymous = bool(given.get("anon")) or flag("AWS_NO_SIGN_REQUEST")
        self._pays = bool(given.get("requester_pays") or os.environ.get("AWS_REQUEST_PAYER"))
        self._given_endpoint = given.get("endpoint_url")
        # The other AWS tools prefer this variable, and botocore reads only AWS_DEFAULT_REGION.
        self._client = self._client_in(given.get("region_name") or os.environ.get("AWS_REGION"))
        self._places: dict[str, _Place] = {}
        self.endpoint = str(self._client.meta.endpoint_url)
        self.bundle = self._authorities()

    @staticmethod
    def files(options: Options) -> list[str]:
        return [os.environ.get(variable, default) for variable, default in _FILES.items()]

    @staticmethod
    def is_passing(error: Exception) -> bool:
        return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)

    def _authorities(self) -> str | None:
        named = self._session.get_config_variable("ca_bundle")
        if named := named or os.environ.get("REQUESTS_CA_BUNDLE"):
            return str(named)
        is_set = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
        return None if is_set else str(get_cert_path(True))

    def _client_in(self, region: str | None) -> Any:
        config = Config(signature_version=botocore.UNSIGNED)
        client = self._session.create_client(
            "s3", region or None, endpoint_url=self._given_endpoint, config=config
        )
        client.meta.events.register("before-call.s3", _stop_at_the_place)
        return client

    @cached_property
    def _credentials(self) -> Any:
        return None if self.is_anonymous else self._session.get_credentials()

    def sign(self, bucket: str, request: Request) -> tuple[str, Mapping[str, str]]:
        if not (place := self._places.get(bucket)):
            place = self._places[bucket] = _place_of(bucket, self._client)
        url = request.url_in(place.url)
        headers = {
            **request.headers,
            **({"x-amz-request-payer": "requester"} if self._pays else {}),
        }
        self.is_signed = bool(self._credentials)
        if not self.is_signed:
            return url, headers
        signed = AWSRequest(request.method, url, headers)
        keys = self._credentials.get_frozen_credentials()
        _Signer(keys, place.service, place.region).add_auth(signed)
        return url, dict(signed.headers.items())

    def move(self, bucket: str, region: str) -> bool:
        """Send a bucket's requests to the region that it has named, if that is a region."""
        if not re.fullmatch("[A-Za-z0-9-]{1,63}", region):
            return False
        if not (place := self._places.get(bucket)) or place.region != region:
            self._places[bucket] = _place_of(bucket, self._client_in(region))
        return True


def _place_of(bucket: str, client: Any) -> _Place:
    """botocore knows the rules for partitions, FIPS, access points and directory buckets."""
    try:
        client.list_objects_v2(Bucket=bucket)
    except _Found as found:
        return found.place
    except exceptions.ParamValidationError:
        raise InvalidInput(
            f"{bucket!r} is no bucket's name", advice="write s3://bucket/prefix"
        ) from None
    raise AssertionError("the request is stopped before it is sent")


def _stop_at_the_place(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
    scheme = (context.get("endpoint_properties", {}).get("authSchemes") or [{}])[0]
    region = scheme.get("signingRegion") or context["client_region"]
    url = params["url"].partition("?")[0].rstrip("/")
    raise _Found(_Place(url, scheme.get("signingName", "s3"), region))
