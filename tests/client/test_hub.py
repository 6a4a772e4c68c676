"""hf:// addresses, through the Hub's own client, against a stand-in on loopback."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import bsq
from bsq.watch import Watch
from bsq_runtime.jobs import Job
from support import GOLDEN, Server, command, file_of, photo

PACK, COMMIT = GOLDEN / "user/six", "a" * 40
FILES = {path.name: path.read_bytes() for path in PACK.iterdir()} | {"weights.pt": b"not wanted"}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(path := self.path.partition("?")[0])
        if "/lab/six" not in path:
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        if "/tree/" in path:
            body = [
                {"type": "file", "path": n, "size": len(d), "oid": COMMIT} for n, d in FILES.items()
            ]
        elif path.startswith("/api/"):
            body = {"id": "lab/six", "sha": COMMIT, "siblings": [{"rfilename": n} for n in FILES]}
        else:
            data = FILES[path.rpartition("/")[2]]
            return self.answer(200, data, {"ETag": hashlib.sha1(data).hexdigest()})
        self.answer(200, json.dumps(body).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for header in (headers | {"X-Repo-Commit": COMMIT, "Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        server.env = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "cache"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def tokenize(hub, *options):
    return command("bsq", "tokenize", "-", "-o", "-", *options, input=file_of(photo()), env=hub.env)


def test_a_pack_comes_from_the_hub(hub):
    done = tokenize(hub, "--model=hf://lab/six@v1")
    assert done.returncode == 0, done.stderr
    assert bsq.Tokens.from_bytes(done.stdout) == bsq.Client(model=PACK).tokenize(photo())
    assert any("v1" in path for path in hub.asked) and not any(".pt" in path for path in hub.asked)
    for address in ("hf://lab/other", "hf://../../etc", "hf://"):
        done = tokenize(hub, f"--model={address}")
        assert done.returncode and f"cannot fetch {address}".encode() in done.stderr


def test_a_server_never_fetches(hub, tmp_path):
    with Server(tmp_path, f"--packs={PACK}", "--device=cpu", env=hub.env) as server:
        unresolved = Job("tokenize", photo(), model="hf://lab/six")
        with pytest.raises(bsq.UnknownPack):
            bsq.Client(server.address)._backend().run(unresolved, Watch(30))
        assert hub.asked == []
        assert tokenize(hub, "--model=hf://lab/six", f"--server={server.address}").returncode == 0
        assert hub.asked and not any(".onnx" in path for path in hub.asked)
