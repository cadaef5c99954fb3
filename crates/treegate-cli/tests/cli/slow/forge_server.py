"""A forge on loopback, in a network that has nothing else: `forge_server.py gitea|github FOLDER`.

It serves until its standard input ends. Gitea is the real program. For GitHub this answers as the
REST API's documentation says, from FOLDER/state.json, and adds each request to FOLDER/requests.
"""

import fcntl
import hashlib
import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

FOLDER = Path(sys.argv[2])
SETTINGS = f"""I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {FOLDER}
[server]
HTTP_ADDR = 127.0.0.1
ROOT_URL = http://127.0.0.1:3000/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {FOLDER}/db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = 2
[cron.update_checker]
ENABLED = false
"""
PAGE = 2


class GitHub(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        state = json.loads((FOLDER / "state.json").read_text())
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:size]
        path = url.path.removeprefix("/repos/team/app")
        if url.path == "/signed-log":
            return self.answer(200, state["log"])
        if self.headers.get("Authorization") != "token dummy":
            return self.answer(401, {"message": "Bad credentials"})
        trouble = FOLDER / f"next-{self.command}"
        if trouble.exists() and (path or self.command == "POST"):
            status = int(trouble.read_text())
            trouble.unlink()
            if status == 502 and self.command == "POST":
                (FOLDER / "opened.json").write_bytes(body)
            limit = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time()) + 1}
            headers = {403: limit, 429: {"retry-after": 1}}.get(status, {})
            return self.answer(status, {"message": "Not now"}, headers)
        if self.command == "POST":
            if (FOLDER / "opened.json").exists():
                return self.answer(422, {"message": "Validation Failed", "errors": [{"message": "It exists."}]})
            (FOLDER / "opened.json").write_bytes(body)
            return self.answer(201, pull(state))
        if found := re.fullmatch("/collaborators/(.*)/permission", path):
            permission = state["permissions"].get(found[1])
            return self.answer(*((200, {"permission": permission}) if permission else (404, {"message": "Not Found"})))
        if path == "/actions/jobs/7/logs":
            return self.answer(302, "", {"Location": "http://logs.github.localhost/signed-log"})
        if path in ("", "/pulls/12"):
            return self.answer(200, pull(state) if path else {"default_branch": "main"})
        key = None
        if path == "/pulls":
            is_open = (FOLDER / "opened.json").exists() and not state.get("merged")
            items = [it for it in [pull(state)] if is_open and query["head"] == "team:" + it["head"]["ref"]]
        elif found := re.fullmatch("/commits/(.*)/(status|check-runs)", path):
            key = "statuses" if found[2] == "status" else "check_runs"
            items = state.get(key, {}).get(found[1], [])
        else:
            items = state.get(path, [])
        page = int(query.get("page", 1))
        link = f'<http://api.github.localhost{url.path}?per_page={PAGE}&page={page + 1}>; rel="next"'
        shown = items[(page - 1) * PAGE : page * PAGE]
        self.answer(200, {key: shown} if key else shown, {"Link": link} if len(items) > page * PAGE else {})

    do_POST = do_GET

    def answer(self, status, content, headers=None):
        is_text = isinstance(content, str)
        body = (content if is_text else json.dumps(content)).encode()
        etag = '"' + hashlib.sha256(body + repr(headers).encode()).hexdigest() + '"'
        if status == 200 and self.headers.get("If-None-Match") == etag:
            status, body = 304, b""
        with (FOLDER / "requests").open("a") as log:
            print(self.command, urlsplit(self.path).path, status, file=log)
        self.send_response(status)
        kind = "text/plain" if is_text else "application/json"
        for name, value in {"ETag": etag, "Content-Type": kind, "Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def pull(state):
    opened = FOLDER / "opened.json"
    asked = json.loads(opened.read_text()) if opened.exists() else {"head": "main", "base": "main"}

    def side(branch):
        git = ["git", "-C", FOLDER / "app.git", "rev-parse", branch]
        return {"ref": branch, "sha": subprocess.check_output(git, text=True).strip(), "repo": {"id": 1}}

    return {
        "number": 12,
        "html_url": "http://github.localhost/team/app/pull/12",
        "state": "closed" if state.get("merged") else "open",
        "merged_at": "2020-01-01T00:00:00Z" if state.get("merged") else None,
        "mergeable": None,
        "head": side(asked["head"]),
        "base": side(asked["base"]),
    }


def serve_gitea():
    (FOLDER / "app.ini").write_text(SETTINGS)
    gitea = ["gitea", "--config", FOLDER / "app.ini"]
    quietly = {"stdout": (FOLDER / "log").open("w"), "stderr": subprocess.STDOUT, "env": {**os.environ, "HOME": str(FOLDER)}}
    subprocess.run([*gitea, "migrate"], check=True, **quietly)
    for name in ["owner", "author", "writer", "reader"]:
        user = ["--username", name, "--password", f"{name}-password", "--email", f"{name}@example.com"]
        subprocess.run([*gitea, "admin", "user", "create", "--must-change-password=false", *user], check=True, **quietly)
    server = subprocess.Popen([*gitea, "web"], **quietly)
    while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", 3000)):
        time.sleep(0.1)
    return server.kill


def serve_github():
    server = ThreadingHTTPServer(("127.0.0.1", 3000), GitHub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.shutdown


SET_FLAGS, UP_AND_RUNNING = 0x8914, 0x41
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH14x", b"lo", UP_AND_RUNNING))
end = serve_gitea() if sys.argv[1] == "gitea" else serve_github()
print("ready", flush=True)
sys.stdin.read()
end()
