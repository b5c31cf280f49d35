"""`hf://` as a source, through huggingface_hub, against a mock of the Hub's listing and download endpoints."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.support import cli, curves_in, curves_of, rows, save
from trainer_sync import read


def entry(file):
    path = file.relative_to("repo").as_posix()
    return {"type": "directory" if file.is_dir() else "file", "path": path, "size": file.stat().st_size, "oid": "0"}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, status, body = unquote(urlsplit(self.path).path), 200, None
        self.server.asked.append(path)
        if path in ("/api/models/me/model", "/api/models/me/model/revision/main"):
            body = json.dumps({"id": "me/model"}).encode()
        elif (tree := re.fullmatch(r"/api/models/me/model/tree/main(.*)", path)) and Path(f"repo{tree[1]}").is_dir():
            body = json.dumps([entry(file) for file in Path(f"repo{tree[1]}").iterdir()]).encode()
        elif file := re.fullmatch(r"/me/model/resolve/main/(.+)", path):
            body = Path("repo", file[1]).read_bytes()
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                status, body = 206, body[int(span[1]) : int(span[2]) + 1]
        self.send_response(404 if body is None else status)
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound" if "/me/model/" in path else "RepoNotFound")
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


@pytest.mark.heavy
def test_a_model_repository_is_read_without_its_weights():
    pytest.importorskip("huggingface_hub")
    save("repo/checkpoint-5", rows(5))
    (save("repo/last-checkpoint", rows(10)) / "model.safetensors").write_bytes(bytes(100))
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.asked = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0", "HF_HOME": "home"}
        said = [cli("push", f"hf://me/{name}", "--to", "tensorboard", env=env) for name in ("model", "model", "typo")]
        hub.shutdown()
    assert "unchanged" in said[1].stdout, said[0].stderr
    assert said[2].returncode
    assert "hf://me/typo" in said[2].stdout + said[2].stderr
    assert [(run.name, curves_in(run)) for run in read("tensorboard")] == [("model", curves_of(rows(10)))]
    assert not any(path.endswith("safetensors") for path in hub.asked)
