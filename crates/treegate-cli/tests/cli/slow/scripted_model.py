"""Runs a command beside a scripted model that speaks the APIs of Anthropic, OpenAI and Google.

usage: unshare --net python3 scripted_model.py FOLDER COMMAND...

FOLDER/script.json lists the model's turns, each of which is one of these:

    {"say": TEXT}
    {"write": PATH, "text": TEXT}
    {"shell": LINE}
    {"tool": NAME, "input": {...}}
    {"status": 401}

A turn that says something can give the API's own word for why it ended, as "stop". One with a
status can have fields of the error, as "error", and "headers". A turn with "wait": NAME makes the file
FOLDER/NAME.waiting, and is answered once that is removed. The last turn is repeated. Each
request that takes a turn is added to FOLDER/requests.jsonl.

It is also a token server that takes the refresh token REFRESH-N once, and answers with FRESH-N and
the next refresh token. Each try is a line of FOLDER/refreshes. For an agent that cannot be given
that server's address, it is an HTTPS proxy that answers everything itself, with FOLDER/../tls.pem.
The model refuses the access token STALE.
"""

import contextlib
import fcntl
import functools
import json
import re
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8400
FOLDER = Path(sys.argv[1])
TURNS = json.loads((FOLDER / "script.json").read_text())
TOKENS_IN, TOKENS_OUT = 100, 10
# Qwen Code offers tools even when it asks for memories, the user's next prompt or a command's risk.
QWEN_ASIDES = rb"managed memory extraction subagent|\[SUGGESTION MODE:|You are a security classifier"
lock = threading.Lock()
spent_tokens = set()


def take_turn(request, headers):
    """Returns the next turn, and a number that no other turn has."""
    log = FOLDER / "requests.jsonl"
    with lock:
        number = len(log.read_text().splitlines()) if log.exists() else 0
        with log.open("a") as file:
            print(json.dumps({**request, "headers": dict(headers)}), file=file)
        turn = TURNS.pop(0) if len(TURNS) > 1 else TURNS[0]
    # A turn can use a value that a tool has returned, such as $path.
    values = dict(re.findall(r'\\"(\w+)\\": ?\\"([^"\\]+)\\"', json.dumps(request.get("messages"))))
    return json.loads(re.sub(r"\$(path|run)\b", lambda it: values[it[1]], json.dumps(turn))), number


def refresh(token):
    """Returns a status and an answer. Whoever comes too late hears of it before the winner does."""
    with lock:
        is_good = token.startswith("REFRESH-") and token not in spent_tokens
        spent_tokens.add(token)
        with (FOLDER / "refreshes").open("a") as file:
            print(token, "taken" if is_good else "refused", file=file)
    time.sleep(0.3 if is_good else 0.2)
    if not is_good:
        return 400, {"error": "invalid_grant", "code": "refresh_token_reused"}
    number = int(token.removeprefix("REFRESH-"))
    tokens = {"access_token": f"FRESH-{number}", "refresh_token": f"REFRESH-{number + 1}"}
    return 200, {**tokens, "token_type": "Bearer", "expires_in": 28800, "scope": "user:inference user:profile"}


def anthropic(turn, number):
    if "say" in turn:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": turn["say"]}
    else:
        if "write" in turn:
            turn = {"tool": "Write", "input": {"file_path": turn["write"], "content": turn["text"]}}
        elif "shell" in turn:
            turn = {"tool": "Bash", "input": {"command": turn["shell"]}}
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": turn["tool"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(turn["input"])}
    usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    reason = turn.get("stop", "end_turn" if "say" in turn else "tool_use")
    return [
        {"type": "message_start", "message": {**message, "model": "claude-sonnet-4-5", "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_responses(turn, number):
    if "say" in turn:
        content = [{"type": "output_text", "text": turn["say"]}]
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}
    else:
        lines = "".join(f"+{line}\n" for line in turn.get("text", "").splitlines())
        patch = f"*** Begin Patch\n*** Add File: {turn.get('write')}\n{lines}*** End Patch"
        command = turn.get("shell") or f"apply_patch <<'END'\n{patch}\nEND"
        item = {"type": "function_call", "call_id": f"call_{number}", "name": "exec_command"}
        item["arguments"] = json.dumps({"cmd": command, "login": False, "yield_time_ms": 30000})
    usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    return [
        {"type": "response.created", "response": {"id": f"resp_{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}},
    ]


def openai_chat(turn, number):
    """Aider has no tools. It reads whole files and shell commands from the answer."""
    text = turn.get("say", "")
    if "write" in turn:
        text += f"\n\n{turn['write']}\n```\n{turn['text']}```\n"
    if "shell" in turn:
        text += f"\n\n```bash\n{turn['shell']}\n```\n"
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": turn.get("stop", "stop")}
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT}
    return {"id": f"chat_{number}", "object": "chat.completion", "choices": [choice], "usage": usage}


def openai_chat_stream(request, turn, number):
    """OpenCode and Qwen Code speak this, and each has its own names for the tools."""
    is_qwen = any(it["function"]["name"] == "read_file" for it in request.get("tools", []))
    if "write" in turn and is_qwen:
        # It takes only absolute paths, and has told the model where it is.
        folder = re.search(r"working in the directory: (.*?)\\n", json.dumps(request["messages"]))[1]
        turn = {"tool": "write_file", "input": {"file_path": str(Path(folder, turn["write"])), "content": turn["text"]}}
    elif "write" in turn:
        turn = {"tool": "write", "input": {"filePath": turn["write"], "content": turn["text"]}}
    elif "shell" in turn:
        turn = {"tool": "run_shell_command" if is_qwen else "bash", "input": {"command": turn["shell"]}}
    if "say" in turn:
        delta, reason = {"content": turn["say"]}, turn.get("stop", "stop")
    else:
        function = {"name": turn["tool"], "arguments": json.dumps(turn["input"])}
        call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
        delta, reason = {"tool_calls": [call]}, "tool_calls"
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    chunk = {"id": f"chat_{number}", "object": "chat.completion.chunk", "model": "scripted"}
    return [
        {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage},
    ]


def aider_stream(turn, number):
    """Aider's terminal interface shows the answer as it comes."""
    return openai_chat_stream({}, {"say": openai_chat(turn, number)["choices"][0]["message"]["content"]}, number)


def google(turn, _number):
    if "write" in turn:
        arguments = {"file_path": turn["write"], "content": turn["text"]}
        part = {"functionCall": {"name": "write_file", "args": arguments}}
    elif "shell" in turn:
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": turn["shell"]}}}
    else:
        part = {"text": turn["say"]}
    usage = {"promptTokenCount": TOKENS_IN, "candidatesTokenCount": TOKENS_OUT}
    usage["totalTokenCount"] = TOKENS_IN + TOKENS_OUT
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": turn.get("stop", "STOP")}
    return [{"candidates": [candidate], "usageMetadata": usage}]


APIS = {
    "/v1/messages": anthropic,
    "/v1/responses": openai_responses,
    "/v1/chat/completions": openai_chat,
    ":streamGenerateContent": google,
}
ERRORS = {
    400: {"type": "invalid_request_error", "message": "bad request", "status": "INVALID_ARGUMENT"},
    401: {"type": "authentication_error", "message": "invalid key", "status": "UNAUTHENTICATED"},
    429: {"type": "rate_limit_error", "message": "too many requests", "status": "RESOURCE_EXHAUSTED"},
    503: {"type": "server_error", "message": "try again later", "status": "UNAVAILABLE"},
    529: {"type": "overloaded_error", "message": "Overloaded", "status": "UNAVAILABLE"},
}


class Model(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(FOLDER.parent / "tls.pem")
        with contextlib.suppress(OSError), context.wrap_socket(self.connection, server_side=True) as inner:
            Model(inner, self.client_address, self.server)

    def do_GET(self):
        if self.path.startswith("/.well-known/oauth-authorization-server"):
            here = f"http://127.0.0.1:{PORT}"
            places = {"authorization_endpoint": f"{here}/authorize", "token_endpoint": f"{here}/oauth/token"}
            return self.answer(200, {"issuer": f"{here}/mcp", **places})
        self.answer(404, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.endswith("/oauth/token"):
            return self.answer(*refresh(re.search(r'refresh_token(?:": ?"|=)([\w-]*)', body.decode())[1]))
        api = next((it for end, it in APIS.items() if self.path.split("?")[0].endswith(end)), None)
        if api is None:
            return self.answer(404, {})
        if self.headers.get("Authorization", "").endswith("STALE"):
            return self.refuse({"status": 401})
        request = json.loads(body)
        is_aside = api is openai_chat and re.search(QWEN_ASIDES, body)
        is_aider = api is openai_chat and b"Act as an expert software developer" in body
        if api is openai_chat and request.get("stream"):
            api = aider_stream if is_aider else functools.partial(openai_chat_stream, request)
        # An agent also asks for titles and the like, and offers no tools for those.
        is_main = (request.get("tools") or is_aider or api is openai_chat) and not is_aside
        turn, number = take_turn(request, self.headers) if is_main else ({"say": "ok"}, 0)
        if "wait" in turn:
            mark = FOLDER / f"{turn['wait']}.waiting"
            mark.touch()
            while mark.exists():
                time.sleep(0.05)
        if "status" in turn:
            return self.refuse(turn)
        self.answer(200, api(turn, number))

    def refuse(self, turn):
        error = {**ERRORS[turn["status"]], "code": turn["status"], **turn.get("error", {})}
        self.answer(turn["status"], {"type": "error", "error": error}, turn.get("headers"))

    def answer(self, status, value, headers=None):
        kind, text = "application/json", json.dumps(value)
        if isinstance(value, list):
            names = [f"event: {it['type']}\n" if "type" in it else "" for it in value]
            kind = "text/event-stream"
            text = "".join(f"{name}data: {json.dumps(it)}\n\n" for name, it in zip(names, value))
        self.send_response(status)
        for name, content in (headers or {}).items():
            self.send_header(name, content)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a network of its own"
SET_FLAGS, UP = 0x8914, 0x41
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH14x", b"lo", UP))
server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.exit(subprocess.call(sys.argv[2:]))
