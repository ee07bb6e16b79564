"""TLS and the bearer tokens, read from the files that the config names."""

import ssl
from hashlib import sha256

from msgspec import Struct

from pipeline.clients.files import read_bytes
from pipeline.errors import InputError
from pipeline.formats.encoding import decode_text
from pipeline.secrets import protect
from topocast.config.loading import Config, blamed_on

_MAX_FILE_BYTES = 1 << 20


class Security(Struct, frozen=True):
    tls: ssl.SSLContext | None = None
    token: str = ""
    read_token: str = ""
    # For a standby's calls to the leader.
    peer_tls: ssl.SSLContext | None = None
    # Of the TLS files, as contexts cannot be compared.
    digest: bytes = b""

    def is_same_as(self, other: "Security") -> bool:
        return (self.token, self.read_token, self.digest) == (other.token, other.read_token, other.digest)


def load_security(config: Config) -> Security:
    http = config.settings.http
    with blamed_on(config.path):
        token = _token(config, "http.tokenFile", http.token_file)
        read_token = _token(config, "http.readTokenFile", http.read_token_file)
        if token and token == read_token:
            raise InputError("http.readTokenFile holds the same token as http.tokenFile; give each its own")
        if not http.ssl:
            return Security(token=token, read_token=read_token)
        # Taken first, so that a file which changes while it is loaded is loaded again.
        digest = _digest_of_files(config)
        return Security(_tls(config), token, read_token, _peer_tls(config), digest)


def _peer_tls(config: Config) -> ssl.SSLContext:
    """No certificate names a pod's address. Replicas share one, so that alone is trusted."""
    certificate = config.resolve(config.settings.ssl.cert)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    leaf, end, _ = certificate.read_text(errors="ignore").partition(ssl.PEM_FOOTER)
    context.load_verify_locations(cadata=leaf[leaf.index(ssl.PEM_HEADER) :] + end)
    context.load_cert_chain(certificate, config.resolve(config.settings.ssl.key), password="")
    return context


def _token(config: Config, key: str, name: str) -> str:
    if not name:
        return ""
    path = config.resolve(name)
    with blamed_on(key):
        token = decode_text(read_bytes(path, _MAX_FILE_BYTES), str(path)).strip()
        if len(token.split()) != 1:
            raise InputError(f"{path} must hold one token and nothing else")
    protect(token, configured=True)
    return token


def _digest_of_files(config: Config) -> bytes:
    files, digest = config.settings.ssl, sha256()
    needed = {"cert": files.cert, "key": files.key}
    if files.ca_cert or files.require_client_cert:
        needed["ca_cert"] = files.ca_cert
    for key, name in needed.items():
        with blamed_on(f"ssl.{key}"):
            if not name:
                raise InputError("is required with http.ssl")
            digest.update(read_bytes(config.resolve(name), _MAX_FILE_BYTES))
    return digest.digest()


def _tls(config: Config) -> ssl.SSLContext:
    files = config.settings.ssl
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # The password keeps OpenSSL from prompting for one.
        context.load_cert_chain(config.resolve(files.cert), config.resolve(files.key), password="")
        if files.require_client_cert:
            context.load_verify_locations(config.resolve(files.ca_cert))
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        raise InputError(
            f"ssl: the files must be PEM, and the key must be unencrypted and match the certificate: {error}"
        ) from error
    return context
