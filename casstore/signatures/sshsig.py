"""This makes and checks the signatures of `ssh-keygen -Y`, as OpenSSH's PROTOCOL.sshsig has them.

A signature is handled as the base64 that lies between the two lines of its armour.
"""

import base64
import hashlib
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..errors import InvalidInput, Unsupported

try:
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
except ImportError:
    raise Unsupported(
        "signatures need the cryptography package", advice="install casstore with the extra `sign`"
    ) from None

NAMESPACE = "casstore"
_MAGIC = b"SSHSIG"
_START = _MAGIC + struct.pack(">I", 1)
_RSA_HASHES = {b"rsa-sha2-256": hashes.SHA256(), b"rsa-sha2-512": hashes.SHA512()}
_CURVE_HASHES = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}


def _join(*strings: bytes) -> bytes:
    return b"".join(struct.pack(">I", len(each)) + each for each in strings)


def _split(data: bytes) -> Iterator[bytes]:
    while data:
        end = 4 + int.from_bytes(data[:4])
        if end > len(data):
            raise ValueError("it is cut short")
        yield data[4:end]
        data = data[end:]


def _signed_data(message: bytes, hash_name: bytes) -> bytes:
    digest = hashlib.new(hash_name.decode(), message).digest()
    return _MAGIC + _join(NAMESPACE.encode(), b"", hash_name, digest)


def load_private_key(path: str, data: bytes) -> Any:
    try:
        key = serialization.load_ssh_private_key(data, None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(
        key, ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey
    ):
        raise InvalidInput(
            f"{path} is not an Ed25519, ECDSA or RSA key in OpenSSH's format without a passphrase",
            advice=f"if it has one, `ssh-add` it and sign with {path}.pub",
        )
    return key


def sign(key: Any, message: bytes) -> str:
    encoding, layout = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    kind, public = key.public_key().public_bytes(encoding, layout).split()
    data = _signed_data(message, b"sha512")
    if isinstance(key, rsa.RSAPrivateKey):
        kind, proof = b"rsa-sha2-512", key.sign(data, padding.PKCS1v15(), hashes.SHA512())
    elif isinstance(key, ec.EllipticCurvePrivateKey):
        der = key.sign(data, ec.ECDSA(_CURVE_HASHES[key.key_size]))
        proof = _join(
            *(n.to_bytes(n.bit_length() // 8 + 1) for n in utils.decode_dss_signature(der))
        )
    else:
        proof = key.sign(data)
    fields = base64.b64decode(public), NAMESPACE.encode(), b"", b"sha512", _join(kind, proof)
    return base64.b64encode(_START + _join(*fields)).decode()


def signing_key(signature: str, message: bytes) -> bytes | None:
    """Return the public key that has signed this very message, or None if none has."""
    with suppress(ValueError, LookupError, InvalidSignature, UnsupportedAlgorithm):
        blob = base64.b64decode(signature, validate=True)
        public, namespace, _, hash_name, inner = _split(blob[len(_START) :])
        (key_kind, *_), (kind, proof) = _split(public), _split(inner)
        if (blob[: len(_START)], namespace.decode()) != (_START, NAMESPACE):
            return None
        if hash_name not in (b"sha256", b"sha512"):
            return None
        key = serialization.load_ssh_public_key(key_kind + b" " + base64.b64encode(public))
        data = _signed_data(message, hash_name)
        if isinstance(key, rsa.RSAPublicKey):
            key.verify(proof, data, padding.PKCS1v15(), _RSA_HASHES[kind])
        elif isinstance(key, ec.EllipticCurvePublicKey) and kind == key_kind:
            r, s = map(int.from_bytes, _split(proof))
            algorithm = ec.ECDSA(_CURVE_HASHES[key.key_size])
            key.verify(utils.encode_dss_signature(r, s), data, algorithm)
        elif isinstance(key, ed25519.Ed25519PublicKey) and kind == key_kind:
            key.verify(proof, data)
        else:
            return None
        return public
    return None


def fingerprint(public: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(public).digest()).decode().rstrip("=")


def armoured(signature: str) -> str:
    lines = [signature[at : at + 70] for at in range(0, len(signature), 70)]
    return "\n".join(["-----BEGIN SSH SIGNATURE-----", *lines, "-----END SSH SIGNATURE-----\n"])
