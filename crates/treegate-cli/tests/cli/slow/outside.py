"""Runs a command beside a made-up outside world, in a network that has nothing else.

usage: unshare --net --mount python3 outside.py FOLDER COMMAND...

Every name in NAMES leads to this script's servers. They are registries, each with a package called
`left`, and they serve FOLDER/www at any other path. FOLDER/ca.pem vouches for their TLS. Port 3128
is a user's proxy, port 5432 stands for their database, and UDP port 53 for a name server.

Each request, with its body, is a line of FOLDER/arrived.
"""

import base64
import fcntl
import hashlib
import io
import json
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])
REGISTRIES = "registry.npmjs.org pypi.org index.crates.io static.crates.io proxy.golang.org repo.maven.apache.org"
NAMES = {
    "203.0.113.7": f"{REGISTRIES} docs.test www.docs.test other.test",
    "10.0.0.7": "inside.test mirror.test",
    "169.254.0.7": "link.test",
    "127.0.0.1": "localhost back.test",
}


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def packages(origin):
    """The registries' files by their paths, for a client that knows the server as `origin`."""
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(NPM).digest()).decode()
    version = {"name": "left", "version": "1.0.0", "dist": {"tarball": f"{origin}/left/-/left-1.0.0.tgz", "integrity": integrity}}
    crate = {"name": "left", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(CRATE).hexdigest()}
    info = "left-1.0.dist-info"
    module = "module example.com/left\n"
    return {
        "/left": json.dumps({"name": "left", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}),
        "/left/-/left-1.0.0.tgz": NPM,
        "/simple/left/": '<a href="/left-1.0-py3-none-any.whl">left-1.0-py3-none-any.whl</a>',
        "/left-1.0-py3-none-any.whl": zipped({
            "left.py": "",
            f"{info}/METADATA": "Metadata-Version: 2.1\nName: left\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }),
        "/config.json": json.dumps({"dl": "https://static.crates.io/crates"}),
        "/le/ft/left": json.dumps(crate),
        "/crates/left/1.0.0/download": CRATE,
        "/example.com/left/@v/v1.0.0.info": json.dumps({"Version": "v1.0.0"}),
        "/example.com/left/@v/v1.0.0.mod": module,
        "/example.com/left/@v/v1.0.0.zip": zipped({"example.com/left@v1.0.0/go.mod": module}),
        "/maven2/example/left/1/left-1.pom": "<project><modelVersion>4.0.0</modelVersion><groupId>example</groupId>"
        "<artifactId>left</artifactId><version>1</version><packaging>pom</packaging></project>",
    }


NPM = tar({"package/package.json": '{"name": "left", "version": "1.0.0"}', "package/index.js": ""})
CRATE = tar({"left-1.0.0/Cargo.toml": '[package]\nname = "left"\nversion = "1.0.0"\n', "left-1.0.0/src/lib.rs": ""})


def note(*words):
    with (FOLDER / "arrived").open("a") as file:
        file.write(" ".join(map(str, words)) + "\n")


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        note(self.server.server_port, self.headers["Host"], self.path, self.headers.get("Proxy-Authorization", "-"), body)
        scheme = "https" if self.server.server_port == 443 else "http"
        path = self.path.split("?")[0]
        file = FOLDER / "www" / path.lstrip("/")
        content = file.read_bytes() if file.is_file() else packages(f"{scheme}://{self.headers['Host']}").get(path)
        content = b"hello\n" if path.endswith("/hello") else content
        self.send_response(404 if content is None else 200)
        content = content.encode() if isinstance(content, str) else content or b""
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_HEAD = do_POST = do_GET

    def do_CONNECT(self):
        note(self.server.server_port, "CONNECT", self.path, self.headers.get("Proxy-Authorization", "-"))
        server = socket.create_connection(("203.0.113.7", int(self.path.rsplit(":", 1)[1])))
        self.send_response(200)
        self.end_headers()
        answers = server.makefile("rb", 0), self.wfile
        threading.Thread(target=shutil.copyfileobj, args=answers, daemon=True).start()
        while data := self.connection.recv(65536):
            server.sendall(data)
        self.close_connection = True

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def server_bind(self):
        self.socket.bind(self.server_address)
        self.server_port = self.server_address[1]

    def handle_error(self, *_):
        pass


def hear_datagrams(listener):
    while True:
        note(53, listener.recv(65536))


def make_certificates():
    names = ",".join(f"DNS:{name}" for name in " ".join(NAMES.values()).split())
    uses = f"-addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for options in [
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"-subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key {uses}",
    ]:
        subprocess.run(f"{new} {options}".split(), cwd=FOLDER, check=True, capture_output=True)


assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a network of its own"
SET_FLAGS, SET_ADDRESS, UP = 0x8914, 0x8916, 0x41
control = socket.socket()
fcntl.ioctl(control, SET_FLAGS, struct.pack("16sH14x", b"lo", UP))
for number, address in enumerate(list(NAMES)[:-1]):
    fcntl.ioctl(control, SET_ADDRESS, struct.pack("16sH2x4s8x", b"lo:%d" % number, socket.AF_INET, socket.inet_aton(address)))
FOLDER.mkdir(exist_ok=True)
(FOLDER / "arrived").write_text("")
for name, text in [("hosts", "".join(f"{it} {names}\n" for it, names in NAMES.items())), ("resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n")]:
    (FOLDER / name).write_text(text)
    subprocess.run(["mount", "--bind", FOLDER / name, f"/etc/{name}"], check=True)
if not (FOLDER / "ca.pem").exists():
    make_certificates()

for port in [80, 443, 3128, 5432]:
    server = Server(("0.0.0.0", port), Site)
    if port == 443:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(FOLDER / "site.pem", FOLDER / "site.key")
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("0.0.0.0", 53))
threading.Thread(target=hear_datagrams, args=[datagrams], daemon=True).start()
sys.exit(subprocess.call(sys.argv[2:]))
