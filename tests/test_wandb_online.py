"""W&B's real client against a small server on this machine."""

import gzip
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support import TINY, run_program

pytestmark = pytest.mark.slow
KEY = "local-" + "a" * 40


class Handler(BaseHTTPRequestHandler):
    """Answers every query with all that any of them asks for, and notes what it is sent."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        self.server.received.append(request)
        variables = request.get("variables") or {}
        project = {"name": variables.get("project"), "entity": {"name": "team"}}
        files = [{"name": name, "uploadUrl": f"{self.server.url}/upload"} for name in variables.get("files") or []]
        data = {
            "viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}},
            "serverInfo": {"features": [], "latestLocalVersionInfo": None},
            "upsertBucket": {
                "bucket": {"id": "1", "name": variables.get("name"), "project": project},
                "inserted": True,
            },
            "createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files},
            "model": {"bucket": None},
            "project": {"artifact": None},
            # As if the server had each artifact already.
            "createArtifact": {"artifact": {"id": "1", "state": "COMMITTED", "artifactSequence": {}}},
        }
        self.answer({"data": data})

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.answer({})

    def answer(self, content):
        body = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def wandb(*words):
    subprocess.run([sys.executable, "-m", "wandb", *words], check=True, capture_output=True, timeout=120)


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Logged in to with `wandb login --host`, as users do."""
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.url, served.received = f"http://127.0.0.1:{served.server_port}", []
        threading.Thread(target=served.serve_forever, daemon=True).start()
        wandb("login", "--host", served.url, KEY)
        served.received.clear()
        yield served
        served.shutdown()


def test_a_logged_in_run_uploads_to_the_host_of_the_login(server, short):
    printed = run_program("train", *TINY, *short, "logger=wandb", "output_dir=run", timeout=300).stdout
    assert "offline" not in printed and not list(Path("run/wandb").glob("offline*"))
    created = next(request["variables"] for request in server.received if "upsertBucket" in request.get("query", ""))
    assert (created["project"], created["name"]) == ("lightning-det", Path("run/wandb_id.txt").read_text())
    streams = [request.get("files", {}).get("wandb-history.jsonl") for request in server.received]
    keys = {key for stream in streams if stream for line in stream["content"] for key in json.loads(line)}
    assert {"train/box", "val/ap50", "epoch"} <= keys


def test_wandb_offline_is_obeyed(server, short):
    wandb("offline")
    assert "W&B is offline" in run_program("train", *TINY, *short, "logger=wandb", "output_dir=run", timeout=300).stdout
    assert not server.received and list(Path("run/wandb").glob("offline*"))
