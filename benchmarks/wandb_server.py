"""A stand-in for W&B's server, on the loopback address."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockWandb(BaseHTTPRequestHandler):
    """Answers the few calls of a login, a run and a saved view, and keeps them."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.path, body))
        query, given = body.get("query", ""), body.get("variables") or {}
        status, data = 200, {}
        if any(word in json.dumps(body) for word in self.server.refuses):
            status = 403
        elif "upsertView" in query:
            view = {"id": "1", "name": given["name"], "updatedAt": None}
            data = {"upsertView": {"view": view, "inserted": True}}
        elif "upsertBucket" in query:
            project = {"id": "1", "name": given["project"], "entity": {"id": "1", "name": "team"}}
            bucket = {"id": given["name"], "name": given["name"], "project": project}
            data = {"upsertBucket": {"bucket": bucket}}
        elif "createRunFiles" in query:
            urls = [{"name": name, "uploadUrl": self.server.url} for name in given["files"]]
            data = {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": urls}}
        elif "viewer" in query:
            user = {"id": "1", "entity": "team", "username": "someone", "flags": "{}"}
            data = {"viewer": user | {"teams": {"edges": []}}}
        answer = json.dumps({"data": data}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def do_PUT(self):
        upload = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.calls.append((self.path, {"upload": upload}))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def mock_wandb():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockWandb) as mock:
        mock.calls, mock.refuses = [], []
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        mock.keyless = {"WANDB_BASE_URL": mock.url}
        mock.environment = mock.keyless | {"WANDB_API_KEY": "0" * 40}
        threading.Thread(target=mock.serve_forever, args=[0.05], daemon=True).start()
        yield mock
        mock.shutdown()
