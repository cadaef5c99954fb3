"""An agent that speaks the Agent Client Protocol, and does what the lines of its prompt say that begin with `do `.

Its arguments are switches: `forgetful` cannot load a session, and `lingering` does not end with its input.
"""

import json
import sys
import time
from pathlib import Path

SESSION = "session:1"


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline()
    if not line:
        time.sleep(600 if "lingering" in sys.argv else 0)
        sys.exit(0)
    return json.loads(line)


def update(kind, **fields):
    send(method="session/update", params={"sessionId": SESSION, "update": {"sessionUpdate": kind, **fields}})


def say(text):
    for piece in text:
        update("agent_message_chunk", content={"type": "text", "text": piece})


def ask(method, **params):
    send(id="own", method=method, params={"sessionId": SESSION, **params})
    return receive()


def note(text):
    with Path("notes").open("a") as file:
        print(text, file=file)


def work(verb, rest):
    """Returns why the turn ends, if it does."""
    if verb == "edit":
        call = {"toolCallId": rest, "title": "Write", "kind": "edit", "locations": [{"path": str(Path(rest).absolute())}]}
        options = [{"optionId": it, "name": it, "kind": it} for it in ["allow_always", "allow_once", "reject_once"]]
        choice = ask("session/request_permission", toolCall=call, options=options)["result"]["outcome"]["optionId"]
        if choice.startswith("allow"):
            Path(rest).write_text(choice)
        update("tool_call_update", toolCallId=rest, status="completed" if choice.startswith("allow") else "failed")
    elif verb == "reach":
        note(ask("fs/read_text_file", path=rest)["error"]["code"])
        note(ask("fs/write_text_file", path=rest, content="changed")["error"]["code"])
        note(ask("terminal/create", command="rm", args=[rest])["error"]["code"])
    elif verb == "spend":
        update("usage_update", used=1, size=9, cost={"amount": float(rest), "currency": "USD"})
    elif verb == "wait":
        note("waiting")
        note(receive()["method"])
        return "cancelled"
    elif verb == "stop":
        return rest
    elif verb == "garble":
        send(id=None, error={"code": -32600, "message": "Invalid Request"})
        receive()
    elif verb == "crash":
        sys.exit(0)
    elif verb == "note":
        note(f"{rest} in a {session} session")
    return None


print("This line is no part of the protocol.", flush=True)
session = "new"
while True:
    request = receive()
    result = {}
    if request["method"] == "initialize":
        offered = request["params"]["clientCapabilities"]
        assert not offered["terminal"] and not any(offered["fs"].values())
        result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": "forgetful" not in sys.argv}}
    elif request["method"] == "session/new":
        result = {"sessionId": SESSION}
    elif request["method"] == "session/load":
        assert request["params"]["sessionId"] == SESSION
        session = "loaded"
        say("An old answer.")
    elif request["method"] == "session/prompt":
        lines = request["params"]["prompt"][0]["text"].splitlines()
        orders = [f"{it} ".split(" ", 2)[1:] for it in lines if it.startswith("do ")]
        reason = next(filter(None, (work(verb, rest.strip()) for verb, rest in orders)), None)
        say("" if reason else "All done.")
        result = {"stopReason": reason or "end_turn"}
    else:
        continue
    send(id=request["id"], result=result)
