"""The files with which a worker checks the gate, and proves who it is."""

import os
from dataclasses import dataclass
from pathlib import Path

import grpc

from ._errors import GateError


@dataclass(frozen=True, slots=True)
class Security:
    """
    Attributes:
        ca_file: The authority of the gate's certificate, in PEM. Without it, gRPC's own list is trusted.
        cert_file: A client certificate, in PEM.
        key_file: That certificate's key.
        jwt_file: A workload's JWT, for a token that is bound to one. It is read for each call, and so may be renewed.
    """

    ca_file: str | Path = ""
    cert_file: str | Path = ""
    key_file: str | Path = ""
    jwt_file: str | Path = ""

    @classmethod
    def from_env(cls) -> "Security":
        """From `FINALGATE_CA_FILE`, `FINALGATE_CERT_FILE`, `FINALGATE_KEY_FILE` and `FINALGATE_JWT_FILE`."""
        return cls(*(os.environ.get(f"FINALGATE_{name}_FILE", "") for name in ("CA", "CERT", "KEY", "JWT")))

    def credentials(self) -> grpc.ChannelCredentials:
        if bool(self.cert_file) != bool(self.key_file):
            raise GateError("a client certificate and its key must be given together")
        files = (self.ca_file, self.key_file, self.cert_file)
        return grpc.ssl_channel_credentials(*(_read(file).encode() if file else None for file in files))

    def jwt(self) -> str:
        if not self.jwt_file:
            raise GateError("the token is bound to a JWT, and FINALGATE_JWT_FILE is not set")
        return _read(self.jwt_file).strip()


def _read(file: str | Path) -> str:
    try:
        return Path(file).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise GateError(f"can't read {file}, so the call is refused: {error}") from None
