#!/usr/bin/python3
"""Stands in on Linux for the `sandbox-exec` of macOS. It reads the profile's rules for files and for
the network, and has bubblewrap and Landlock enforce them, with every path in its own place.

So it tests what treegate asks for, and that treegate can do without mounts. It cannot show that
macOS accepts the profile. The probe does that on each Mac.
"""

import ctypes
import os
import re
import struct
import sys


def parse(tokens):
    items = []
    for token in tokens:
        if token == ")":
            break
        items.append(parse(tokens) if token == "(" else token.strip('"'))
    return items


def matches(test, path):
    kind, *parts = test
    if kind == "require-all":
        return all(matches(part, path) for part in parts)
    if kind == "require-not":
        return not matches(parts[0], path)
    if kind == "subpath":
        folder = parts[0] if isinstance(parts[0], str) else parameters[parts[0][1]]
        return os.path.commonpath([folder, path]) == folder
    return False


def allows(operation, path):
    verdict = is_open
    for action, *rest in rules:
        if operation in rest and any(matches(it, path) for it in rest if isinstance(it, list)):
            verdict = action == "allow"
    return verdict


def keep_to(ports):
    """Returns whether this process can now connect only to these TCP ports."""
    call, connect = ctypes.CDLL(None).syscall, 2
    ruleset = call(444, struct.pack("QQ", 0, connect), 16, 0)
    for port in ports:
        call(445, ruleset, 2, struct.pack("QQ", connect, port), 0)
    return ctypes.CDLL(None).prctl(38, 1, 0, 0, 0) == 0 and call(446, ruleset, 0) == 0


end = sys.argv.index("--")
flag, profile, *definitions = sys.argv[1:end]
assert flag == "-p" and profile.count("(") == profile.count(")")
parameters = dict(it.removeprefix("-D").split("=", 1) for it in definitions)
rules = parse(iter(re.findall(r'#?"[^"]*"|[()]|[^\s()]+', profile)))
is_open = ["allow", "default"] in rules
has_network = is_open or ["allow", "network-outbound", ["remote", "ip", "*:*"]] in rules
ports = [int(it) for it in re.findall(r'remote ip "localhost:(\d+)"', profile)]
has_network = has_network or bool(ports) and keep_to(ports)

line, last = ["/usr/bin/bwrap", "--dev-bind", "/", "/"], []
if not is_open:
    line = ["/usr/bin/bwrap", "--dev-bind", "/dev", "/dev", "--ro-bind", "/proc", "/proc", "--dir", os.getcwd()]
    # Seatbelt hides no link.
    folders = {os.path.dirname(it) for it in parameters.values()} | set(os.environ["PATH"].split(":"))
    for folder in sorted(it for it in folders if os.path.isdir(it) and not allows("file-read*", os.path.realpath(it))):
        links = [it.path for it in os.scandir(folder) if it.is_symlink()]
        line += [word for it in links for word in ("--symlink", os.readlink(it), it)]
    last = ["--remount-ro", "/"]
for path in sorted(set(parameters.values()) - {"/"}):
    state = [(allows("file-read*", it), allows("file-write*", it)) for it in (path, os.path.dirname(path))]
    if state[0] == state[1]:
        continue
    if state[0][0]:
        line += ["--bind" if state[0][1] else "--ro-bind", path, path]
    elif os.path.isdir(path):
        line += ["--tmpfs", path]
        last += ["--remount-ro", path]
    else:
        line += ["--dev-bind", "/dev/null", path]
os.execv(line[0], line + last + ([] if has_network else ["--unshare-net"]) + sys.argv[end:])
