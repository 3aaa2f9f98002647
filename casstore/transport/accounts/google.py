"""Google's application default credentials, which google-auth finds and renews."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from ...errors import InvalidInput, missing_extra
from .. import timeouts
from .base import Account, Options, Request, checked_endpoint

try:
    import google.auth
    import google.auth.transport.requests
    from google.auth import exceptions
    from google.oauth2 import service_account
    from google.oauth2.credentials import Credentials
except ImportError as error:
    raise missing_extra("a gs:// URL", "gcs") from error

_ENDPOINT = "https://storage.googleapis.com"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]  # impersonation takes no narrower one
_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"


class Google(Account):
    VARIABLES = ("GOOGLE_", "GCE_", "CLOUDSDK_CONFIG", "STORAGE_EMULATOR_HOST", "REQUESTS_CA_")
    TO_CHECK = (
        f"your Google credentials, from `gcloud auth application-default login` or {_KEY_FILE}. "
        "A bucket whose readers pay needs GOOGLE_CLOUD_QUOTA_PROJECT"
    )

    def __init__(self, options: Options) -> None:
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        endpoint = options.get("endpoint_url") or emulator or _ENDPOINT
        self.endpoint = checked_endpoint(endpoint if "://" in endpoint else f"http://{endpoint}")
        self.bundle = os.environ.get("REQUESTS_CA_BUNDLE") or None
        self._token = "anon" if options.get("anon") else options.get("token")
        if endpoint == emulator and not (self._token or os.environ.get(_KEY_FILE)):
            self._token = "anon"  # an emulator gets no credentials that were not meant for it
        self.is_anonymous = self._token == "anon"
        payer = options.get("requester_pays")
        self._payer = options.get("project") if payer is True else payer
        self._ask = partial(google.auth.transport.requests.Request(), timeout=timeouts.READ)

    @staticmethod
    def files(options: Options) -> list[str]:
        gcloud = os.environ.get("CLOUDSDK_CONFIG", "~/.config/gcloud")
        usual = os.environ.get(_KEY_FILE) or f"{gcloud}/application_default_credentials.json"
        return [usual, token] if isinstance(token := options.get("token"), str) else [usual]

    @staticmethod
    def is_passing(error: Exception) -> bool:
        causes = (error, error.__cause__)  # a metadata server's silence comes as a `RefreshError`
        is_unreached = any(isinstance(each, exceptions.TransportError) for each in causes)
        return is_unreached or bool(getattr(error, "retryable", False))

    @cached_property
    def _credentials(self) -> Any:
        """`token` means what it does to gcsfs."""
        token = os.fspath(self._token) if isinstance(self._token, os.PathLike) else self._token
        if token in (None, "google_default", "cloud"):
            return self._default()
        if token in ("cache", "browser"):
            raise InvalidInput(
                f"only gcsfs knows token={token!r}", advice="pass a key file, or no token"
            )
        if isinstance(token, Mapping):
            return _from_fields(token)
        if not isinstance(token, str):
            return token
        if (path := os.path.expanduser(token)).endswith(".json") or os.path.exists(path):
            with open(path, "rb") as file:
                return _from_fields(json.load(file))
        return None if self.is_anonymous else Credentials(token)

    def _default(self) -> Any:
        try:
            return google.auth.default(_SCOPES)[0]
        except exceptions.DefaultCredentialsError:
            if os.environ.get(_KEY_FILE) or os.path.exists(os.path.expanduser(self.files({})[0])):
                raise  # there are some, and they are broken
            return None

    def sign(self, bucket: str, request: Request) -> tuple[str, Mapping[str, str]]:
        headers, credentials = dict(request.headers), self._credentials
        self.is_signed = credentials is not None
        if self.is_signed:
            if not credentials.valid:
                credentials.refresh(self._ask)
            headers |= self.bearer(credentials.token)
            if payer := self._payer or credentials.quota_project_id:
                headers["x-goog-user-project"] = payer
        return request.url_in(f"{self.endpoint}/{bucket}"), headers


def _from_fields(fields: Mapping[str, Any]) -> Any:
    if fields.get("type") == "service_account":
        return service_account.Credentials.from_service_account_info(fields, scopes=_SCOPES)
    return Credentials.from_authorized_user_info(fields)
