import shutil

import onnxruntime
import pytest
import trustme

import bsq
from bsq_runtime.packs.catalog import SHIPPED
from bsq_server.settings import read_settings
from support import Server, command, photo


def test_it_listens_on_loopback_unless_told_who_may_call(monkeypatch):
    assert read_settings([]).listen == "127.0.0.1:50051"
    for address in ("0.0.0.0:1", "[::]:1", "localhost.example:1"):
        with pytest.raises(bsq.InvalidArgument, match="--allow-anyone"):
            read_settings(["--listen", address])
    monkeypatch.setenv("BSQ_LISTEN", "0.0.0.0:1")
    monkeypatch.setenv("BSQ_ALLOW_ANYONE", "false")
    monkeypatch.setenv("BSQ_TOKEN", "")
    with pytest.raises(bsq.InvalidArgument):
        read_settings([])
    assert (
        read_settings(["--token=t"]).listen
        == read_settings(["--allow-anyone"]).listen
        == "0.0.0.0:1"
    )


def test_a_busy_port_is_an_error(server):
    done = command("bsq-server", "--listen", server.address.replace("127.0.0.1", "localhost"))
    assert done.returncode == 1 and done.stderr.count(b"\n") == 1 and b"busy" in done.stderr


@pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="needs the CPU runtime"
)
def test_cuda_never_falls_back():
    done = command("bsq-server", "--device=cuda", "--listen=127.0.0.1:0")
    assert done.returncode == 1 and b"[gpu]" in done.stderr
    with pytest.raises(bsq.DeviceError):
        bsq.Client(device="cuda")


def test_the_client_keeps_its_token_off_the_network(monkeypatch):
    monkeypatch.setattr("bsq.remote._open", lambda *_: pytest.fail("no channel may be opened"))
    with pytest.raises(bsq.InvalidArgument, match="clear text"):
        bsq.Client("bsq.invalid:1", token="secret").info()


def test_token_tls_and_extra_packs(tmp_path, embedded):
    authority = trustme.CA()
    certificate = authority.issue_cert("localhost", "127.0.0.1")
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(chain := tmp_path / "chain.pem")
    certificate.private_key_pem.write_to_path(key := tmp_path / "key.pem")
    shutil.copytree(SHIPPED / "tokens", tmp_path / "packs/mine")
    env = {
        "BSQ_TOKEN": "s3cret",
        "BSQ_ALLOW_ANYONE": "1",
        "BSQ_TLS_CERT": str(chain),
        "BSQ_TLS_KEY": str(key),
    }
    with Server(tmp_path, "--log-level=debug", "--packs", tmp_path / "packs", env=env) as server:
        client = bsq.Client(server.address, token="s3cret", tls=ca)
        assert client.tokenize(photo(), model="mine") == embedded.tokenize(photo())
        for token in (None, "wrong"):
            with pytest.raises(bsq.Unauthenticated):
                bsq.Client(server.address, token=token, tls=ca).compress(photo())
        for tls in (False, True):  # no TLS; TLS that does not trust this authority
            with pytest.raises(bsq.Unavailable):
                bsq.Client(server.address, token="s3cret", tls=tls, retries=0).info()
        with pytest.raises(bsq.UnknownPack):
            client.compress(photo(), model="private words")
        assert (
            command("bsq-health", server.address, env=env | {"BSQ_TLS_CA": str(ca)}).returncode == 0
        )
        assert (
            "operation=tokenize" in server.log
            and "s3cret" not in server.log
            and "private" not in server.log
        )
