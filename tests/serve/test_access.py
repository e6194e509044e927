import datetime
import functools
import http.client
import ipaddress
import socket
import ssl

import grpc
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from otel_stall.cli.serve import command
from otel_stall.errors import InputError
from otel_stall.intake.receiver.settings import Settings
from tests.serve import wire
from tests.serve.process import EXPORT, PROTOBUF, Serve, stored
from tests.support import cli

BODY = wire.protobuf([wire.span(1, 1)])


def test_it_listens_on_loopback_only(serve):
    listening = [c.laddr for c in psutil.Process(serve.process.pid).net_connections() if c.status == "LISTEN"]
    assert {address.port for address in listening} == {serve.http_port, serve.grpc_port}
    assert {address.ip.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "stalls.example.com"])
def test_another_address_needs_a_token_or_plain_words(host):
    with pytest.raises(InputError, match="--allow-unauthenticated"):
        Settings(host=host)
    assert Settings(host=host, token="s3cret").host == Settings(host=host, allow_unauthenticated=True).host == host


@pytest.mark.parametrize("source", ["environment", "utf-8", "utf-8-sig", "utf-16"])
def test_a_token_guards_both_protocols(store, tmp_path, source):
    if source == "environment":
        serve = Serve(store, environment={"STALL_TOKEN": "s3cret"})
    else:
        (tmp_path / "token").write_text("s3cret\r\n", encoding=source)
        serve = Serve(store, "--token-file", tmp_path / "token")
    with serve:
        assert serve.post(BODY).headers["WWW-Authenticate"] == "Bearer"
        for wrong in ("", "Bearer", "Bearer s3cre", "Basic s3cret", "s3cret"):
            assert serve.post(BODY, Authorization=wrong).status == 401
            with pytest.raises(grpc.RpcError) as raised:
                serve.call(BODY, metadata=[("authorization", wrong)] if wrong else [])
            assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED
        assert serve.post(BODY, Authorization="Bearer s3crét").status == 401
        assert stored(store) == []
        assert serve.post(BODY, Authorization="bearer s3cret").status == 200
        serve.call(BODY, metadata=[("authorization", "Bearer s3cret")])
        assert len(stored(store)) == 2
        assert serve.send("GET", "/healthz").status == 200
        assert "s3cre" not in serve.log


def self_signed(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=tests")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / "cert.pem", folder / "key.pem"


def test_tls_covers_both_protocols(store, tmp_path):
    cert, key = self_signed(tmp_path)
    with Serve(store, "--tls-cert", cert, "--tls-key", key) as serve:
        https = http.client.HTTPSConnection(
            "127.0.0.1", serve.http_port, context=ssl.create_default_context(cafile=cert)
        )
        https.request("POST", "/v1/traces", BODY, {"Content-Type": PROTOBUF})
        assert https.getresponse().status == 200
        https.close()
        credentials = grpc.ssl_channel_credentials(cert.read_bytes())
        with grpc.secure_channel(f"127.0.0.1:{serve.grpc_port}", credentials) as channel:
            channel.unary_unary(EXPORT)(BODY, timeout=30)
        with pytest.raises((OSError, http.client.HTTPException)):
            serve.post(BODY)
        with pytest.raises(grpc.RpcError):
            serve.call(BODY)
    assert len(stored(store)) == 2


def default_grpc_port(port):
    next(option for option in command.params if option.name == "grpc_port").default = port


def test_a_second_receiver_needs_only_its_own_http_port(serve):
    with Serve(serve.store, grpc_port=None, fault=functools.partial(default_grpc_port, serve.grpc_port)) as second:
        assert f"no gRPC, as port {serve.grpc_port} is taken" in second.log
        assert second.post(BODY).status == 200
        assert second.stop() == 0


def test_a_start_that_cannot_work_says_why(store, tmp_path):
    empty = tmp_path / "empty"
    empty.touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for options, cause in [
            (["--http-port", port], "--http-port"),
            (["--grpc-port", port], "--no-grpc"),
            (["--token-file", empty], "the token must be"),
            (["--tls-cert", empty], "go together"),
            (["--tls-cert", empty, "--tls-key", empty], "PEM"),
            (["--policy", tmp_path / "none.toml"], "none.toml"),
            (["--retain", "30d", "--compact-every", "0"], "--retain"),
            (["--store", empty], "empty"),
        ]:
            result = cli("serve", "--store", store, "--http-port", 0, "--grpc-port", 0, *options)
            assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
