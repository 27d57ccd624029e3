"""A client for the file service, written from docs/files/protocol.md.

    protoc --python_out=. --proto_path=proto files.proto
    PYTHONPATH=. python3 examples/python/file_client.py 127.0.0.1 9999 [--json]

As a program, it stores a file, reads it back and removes it.
"""

import os
import socket
import struct
import sys
import zlib
from collections.abc import Iterator

import files_pb2 as pb
from google.protobuf import json_format


class Refused(Exception):
    """Its arguments are the status's name and the server's message."""


class Client:
    def __init__(self, host: str, port: int, token: str = "", json: bool = False) -> None:
        self.socket = socket.create_connection((host, port), timeout=300)
        self.reader = self.socket.makefile("rb")
        self.token, self.json = token, json

    def put(self, name: str, data: bytes) -> None:
        self.ask(pb.Request(operation=pb.UPLOAD, name=name, size=len(data), crc32=zlib.crc32(data)), data)

    def get(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        return self.read(self.ask(pb.Request(operation=pb.DOWNLOAD, name=name, offset=offset, length=length)).size)

    def stat(self, name: str) -> pb.Response:
        return self.ask(pb.Request(operation=pb.STAT, name=name))

    def delete(self, name: str) -> None:
        self.ask(pb.Request(operation=pb.DELETE, name=name))

    def list(self, name: str = "") -> Iterator[pb.Entry]:
        after = ""
        while True:
            page = self.ask(pb.Request(operation=pb.LIST, name=name, after=after))
            yield from page.entries
            if not page.more:
                return
            after = page.entries[-1].name

    def ask(self, request: pb.Request, body: bytes = b"") -> pb.Response:
        request.token = self.token
        header = json_format.MessageToJson(request).encode() if self.json else request.SerializeToString()
        self.socket.sendall(struct.pack(">I", len(header)) + header + body)
        (length,) = struct.unpack(">I", self.read(4))
        if length > 1 << 20:
            raise ConnectionError("this is no file service, or it uses TLS")
        header = self.read(length)
        if header.startswith(b"{"):
            response = json_format.Parse(header, pb.Response(), ignore_unknown_fields=True)
        else:
            response = pb.Response.FromString(header)
        if response.status != pb.OK:
            raise Refused(pb.Status.Name(response.status), response.message)
        return response

    def read(self, length: int) -> bytes:
        data = self.reader.read(length)
        if len(data) < length:
            raise ConnectionError("the server closed the connection")
        return data


if __name__ == "__main__":
    client = Client(sys.argv[1], int(sys.argv[2]), os.environ.get("OVERSPILL_TOKEN", ""), "--json" in sys.argv)
    name = f"python-{os.getpid()}"
    client.put(name, b"hello")
    print(client.get(name), client.stat(name))
    client.delete(name)
