"""Drives a file server with the Python client. Arguments: its port and its token."""

import random
import sys

import files_pb2 as pb
from file_client import Client, Refused


def refusal(call):
    try:
        call()
    except Refused as refused:
        return refused.args[0]


for json in (False, True):
    client = Client("127.0.0.1", int(sys.argv[1]), sys.argv[2], json)
    files = {"b é 文": random.Random(1).randbytes(700_000), "a": b""}
    for name, data in files.items():
        client.put(f"dir/{name}", data)
        assert client.get(f"dir/{name}") == data
        assert client.get(f"dir/{name}", 5, 0) == b""
        assert client.get(f"dir/{name}", 5, 40_000) == data[5:40_005]
        assert client.stat(f"dir/{name}").version != 0
    assert [(it.name, it.size) for it in client.list("dir")] == [("a", 0), ("b é 文", 700_000)]
    assert refusal(lambda: client.ask(pb.Request(operation=pb.UPLOAD, name="x", size=1, crc32=0), b"x")) == "CHECKSUM_MISMATCH"
    assert refusal(lambda: client.put("../x", bytes(9_000_000))) == "INVALID"
    assert refusal(lambda: client.ask(pb.Request())) == "INVALID"
    for name in [*(f"dir/{name}" for name in files), "dir"]:
        client.delete(name)
    assert refusal(lambda: client.stat("dir")) == "NOT_FOUND"
    client.token = "wrong"
    assert refusal(lambda: client.put("x", bytes(9_000_000))) == "DENIED"
    print("json" if json else "protobuf", "ok")
