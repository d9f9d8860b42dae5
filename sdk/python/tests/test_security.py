import json
import subprocess
import time
from contextlib import contextmanager

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from opentelemetry import trace
from world import BINARY, running

import finalgate


@contextmanager
def serving(world, *flags):
    env = {"DATABASE_URL": world.env["DATABASE_URL"], "FINALGATE_KEYS": world.keys}
    with running([BINARY, "serve", *flags], env=env, stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().decode().split()[-1]


def token_for(world, workload):
    return json.loads(world.cli("token", "create", "worker", "--grant=worker", "--workload", workload, "--json"))[
        "secret"
    ]


def call(world, name, url, token, security=None):
    world.define(name)
    gate = finalgate.Gate(url, token, security=security, declare=False, timeout=2)
    return finalgate.gated(name=name, gate=gate)(lambda: finalgate.current().dispatch.decision_id)()


def certificate(folder, name, alternative_name):
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    extensions = ["-addext", f"subjectAltName={alternative_name}", "-addext", "basicConstraints=CA:FALSE"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", *extensions]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


def test_a_client_certificate_is_an_identity_over_tls(world, name, tmp_path):
    (ca, server_key), (cert, key) = (
        certificate(tmp_path, "gate", "IP:127.0.0.1"),
        certificate(tmp_path, "w", "URI:urn:w"),
    )
    token = token_for(world, "certificate:urn:w")
    flags = ["--listen=127.0.0.1:0", "--tls-cert", ca, "--tls-key", server_key, "--tls-client-ca", cert]
    with serving(world, *flags) as url:
        assert call(world, name, url, token, finalgate.Security(ca, cert, key))
        with pytest.raises(finalgate.Unreachable):
            call(world, name, url, token, finalgate.Security(ca))
        with pytest.raises(finalgate.GateError, match="https://"):
            call(world, name, url.replace("https", "http"), token, finalgate.Security(ca))


def test_a_jwt_is_an_identity_over_a_unix_socket(world, name, tmp_path, monkeypatch):
    key, keys, file = rsa.generate_private_key(65537, 2048), tmp_path / "keys.json", tmp_path / "jwt"
    keys.write_text(json.dumps({"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), True) | {"kid": "1"}]}))
    token = token_for(world, "jwt:payments")
    monkeypatch.setenv("FINALGATE_JWT_FILE", str(file))
    with serving(world, f"--listen=unix:{tmp_path}/gate", "--jwt-issuer=cluster", "--jwt-keys", keys) as url:
        with pytest.raises(finalgate.GateError, match="can't read"):
            call(world, name, url, token)
        claims = {"iss": "cluster", "aud": "finalgate", "sub": "payments", "exp": int(time.time()) + 600}
        file.write_text(jwt.encode(claims, key, "RS256", {"kid": "1"}) + "\n")
        assert call(world, name, url, token)


def test_a_decision_joins_the_programs_trace(world, name):
    span = trace.NonRecordingSpan(trace.SpanContext(0xABC, 0xDEF, is_remote=False))
    with trace.use_span(span):
        decision = call(world, name, world.url, world.env["FINALGATE_WORKER_TOKEN"])
    assert f"{0xABC:032x}" in world.cli("explain", decision)
