"""An Azure storage account: by its key, a SAS token, or whoever azure-identity finds logged in."""

from __future__ import annotations

import base64
import binascii
import hmac
import os
import sys
import time
from collections.abc import Mapping
from email.utils import formatdate
from typing import Any
from urllib.parse import urlsplit

from ...config.settings import flag
from ...errors import InvalidInput, missing_extra
from ..quiet import quietly
from .base import Account, Options, Request, checked_endpoint

_SCOPE = "https://storage.azure.com/.default"
_EARLY = 300  # seconds before its end, a token is renewed
_VARIABLES = {
    "connection_string": ("CONNECTION_STRING",),
    "account_name": ("ACCOUNT", "ACCOUNT_NAME"),
    "account_key": ("KEY", "ACCOUNT_KEY"),
    "sas_token": ("SAS_TOKEN",),
    "endpoint_url": ("SERVICE_ENDPOINT",),
}
"""For each option, the variables of the `az` command and of adlfs, after `AZURE_STORAGE_`."""
_FIELDS = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_token",
    "blobendpoint": "endpoint_url",
    "defaultendpointsprotocol": "protocol",
    "endpointsuffix": "suffix",
}
"""For each field of a connection string, the option."""
_SECRETS = ("account_key", "sas_token", "credential", "client_secret")
_SIGNED_HEADERS = (
    *("content-encoding", "content-language", "content-length", "content-md5", "content-type"),
    *("date", "if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range"),
)


class Azure(Account):
    VARIABLES = ("AZURE_", "IDENTITY_", "MSI_", "REQUESTS_CA_")
    TO_CHECK = (
        "your Azure credentials, from `az login`, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_KEY. "
        "A public container may need AZURE_STORAGE_ANON=1"
    )

    def __init__(self, options: Options) -> None:
        self._settings = settings = _settings(options)
        self.endpoint = _endpoint(settings)
        self.bundle = os.environ.get("REQUESTS_CA_BUNDLE") or None
        self.is_anonymous = bool(options.get("anon", flag("AZURE_STORAGE_ANON")))
        self.is_signed = not self.is_anonymous
        self._credential, self._token = settings.get("credential"), None

    @staticmethod
    def is_passing(error: Exception) -> bool:
        found = sys.modules.get("azure.core.exceptions")
        unreached = (found.ServiceRequestError, found.ServiceResponseError) if found else ()
        return any(isinstance(each, unreached) for each in (error, error.__cause__))

    def sign(self, bucket: str, request: Request) -> tuple[str, Mapping[str, str]]:
        url = request.url_in(f"{self.endpoint}/{bucket}")
        headers = {**request.headers, "x-ms-date": formatdate(usegmt=True)}
        if not self.is_signed:
            pass
        elif token := self._settings.get("sas_token"):
            url += ("&" if request.query else "?") + token.strip().lstrip("?")
        elif "account_key" in self._settings:
            headers["Authorization"] = self._shared_key(request._replace(headers=headers), url)
        elif token := self._access_token():
            headers |= self.bearer(token)
        return url, headers

    def _shared_key(self, request: Request, url: str) -> str:
        name = self._settings.get("account_name") or urlsplit(url).netloc.partition(".")[0]
        headers = {header.lower(): value for header, value in request.headers.items()}
        if not request.body:
            headers.pop("content-length", None)
        lines = [
            request.method,
            *(headers.get(each, "") for each in _SIGNED_HEADERS),
            *(f"{each}:{headers[each]}" for each in sorted(headers) if each.startswith("x-ms-")),
            f"/{name}{urlsplit(url).path}",
            *sorted(f"{each.lower()}:{value}" for each, value in request.query.items()),
        ]
        try:
            key = base64.b64decode(self._settings["account_key"].strip(), validate=True)
        except binascii.Error:
            raise InvalidInput(
                "the key of the Azure storage account is not base64", advice="copy it again"
            ) from None
        signature = hmac.digest(key, "\n".join(lines).encode(), "sha256")
        return f"SharedKey {name}:{base64.b64encode(signature).decode()}"

    def _access_token(self) -> str | None:
        if not self._credential:
            self._log_in()
        if self._credential and (not self._token or self._token.expires_on < time.time() + _EARLY):
            self._token = self._credential.get_token(_SCOPE)
        return str(self._token.token) if self._token else None

    def _log_in(self) -> None:
        """Find out who the user is. If nothing says, they are nobody."""
        try:
            from azure import identity
            from azure.core.exceptions import ClientAuthenticationError
        except ImportError as error:
            raise missing_extra("an az:// URL without a key or a SAS token", "azure") from error
        with quietly():  # again, for the loggers that have just appeared
            if secret := self._settings.get("client_secret"):
                ids = (self._settings.get(name, "") for name in ("tenant_id", "client_id"))
                self._credential = identity.ClientSecretCredential(*ids, secret)
                return
            credential = identity.DefaultAzureCredential()
            try:
                self._credential, self._token = credential, credential.get_token(_SCOPE)
            except ClientAuthenticationError:
                if os.environ.get("AZURE_CLIENT_ID"):
                    raise
                self.is_signed = False


def _settings(options: Options) -> dict[str, Any]:
    """The environment's secrets go only to the environment's account."""
    given, usual = _unpacked(options), _unpacked(_in_the_environment())
    if isinstance(secret := given.get("credential"), str):  # as adlfs takes it
        given["sas_token" if "sig=" in secret else "account_key"] = given.pop("credential")
    if host := given.get("account_host"):
        given.setdefault("endpoint_url", host if "://" in host else f"https://{host}")
    if _is_placed(given) and _is_placed(usual):
        is_same = _endpoint(given) == _endpoint(usual) or (
            "endpoint_url" not in given and given["account_name"] == usual.get("account_name")
        )
        usual = usual if is_same else {}
    elif "endpoint_url" in given:
        usual = {}
    if any(name in given for name in _SECRETS):
        usual = {name: value for name, value in usual.items() if name not in _SECRETS}
    return usual | given


def _in_the_environment() -> dict[str, str]:
    return {
        option: value
        for option, names in _VARIABLES.items()
        for name in reversed(names)
        if (value := os.environ.get(f"AZURE_STORAGE_{name}"))
    }


def _unpacked(options: Options) -> dict[str, Any]:
    """Return the options that are set. A connection string among them stands for them all."""
    if not (text := options.get("connection_string")):
        return {name: value for name, value in options.items() if value}
    fields = (field.strip().partition("=") for field in text.split(";"))
    found = {_FIELDS[name.lower()]: value for name, _, value in fields if name.lower() in _FIELDS}
    if not _is_placed(found):
        raise InvalidInput(
            "an Azure connection string names no account",
            advice="give it an AccountName or a BlobEndpoint",
        )
    return found


def _is_placed(settings: Options) -> bool:
    return "endpoint_url" in settings or "account_name" in settings


def _endpoint(settings: Options) -> str:
    if endpoint := settings.get("endpoint_url"):
        return checked_endpoint(endpoint)
    if not str(name := settings.get("account_name", "")).isalnum():
        raise InvalidInput(
            "an az:// URL needs the name of its storage account",
            advice="set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING",
        )
    protocol, suffix = settings.get("protocol", "https"), settings.get("suffix", "core.windows.net")
    return checked_endpoint(f"{protocol}://{name}.blob.{suffix}")
