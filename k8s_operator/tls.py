"""Serve the certificate of a mounted TLS Secret, and each new one that replaces it.

The kubelet updates a mounted Secret about a minute after cert-manager, or an admin, has renewed it.
"""

import logging
import ssl
from pathlib import Path

import uvicorn

from triage.util.errors import TriageError

log = logging.getLogger(__name__)


def use_certificate(config: uvicorn.Config, folder: Path) -> None:
    """Make the server speak TLS, with whatever tls.crt and tls.key the folder holds at the time."""
    config.load()
    config.ssl = _RenewedCertificate(folder).listening_context


class _RenewedCertificate:
    def __init__(self, folder: Path) -> None:
        self._files = (folder / "tls.crt", folder / "tls.key")
        try:
            self._loaded_content = self._read()
            self._newest_context = self._load()
        except OSError as error:
            raise TriageError(f"cannot use tls.crt and tls.key in {folder}: {error}") from error
        self.listening_context = self._newest_context
        # OpenSSL calls this at the start of every handshake, whether or not it names a server.
        self.listening_context.sni_callback = self._choose_context

    def _choose_context(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        try:
            content = self._read()
            if content != self._loaded_content:
                self._loaded_content = content
                self._newest_context = self._load()
                log.info("serving the renewed certificate in %s", self._files[0])
        except OSError as error:
            log.warning("the renewed certificate is unusable, so the last one stays: %s", error)
        connection.context = self._newest_context

    def _read(self) -> list[bytes]:
        return [file.read_bytes() for file in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files)
        return context
