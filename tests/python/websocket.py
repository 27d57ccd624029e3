"""Talks to a WebSocket echo. Its argument is the URL."""

import asyncio
import random
import sys

import websockets


async def talk(seed):
    async with websockets.connect(sys.argv[1], max_size=None) as socket:
        for message in ["", "héllo 世界", random.Random(seed).randbytes(300_000)]:
            await socket.send(message)
            assert await socket.recv() == message
        await socket.send(["in ", "three ", "frames"])
        assert await socket.recv() == "in three frames"
        await (await socket.ping())
    assert socket.close_code == 1000


async def main():
    await asyncio.wait_for(asyncio.gather(*map(talk, range(10))), 30)
    print("ok")


asyncio.run(main())
