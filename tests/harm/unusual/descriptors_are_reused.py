"""A program closes all that it inherited, so that its own sockets and files get those numbers. It closes stdout early."""

import os
import socket
import sys
import time

rank = os.environ["RANK"]
os.closerange(3, 1024)
pairs = [socket.socketpair() for _ in range(32)]
ends = [end for pair in pairs for end in pair]
for end in ends:
    end.sendall(b"work\n")
time.sleep(2)
print({end.recv(1 << 16) for end in ends}, flush=True)
for end in ends:
    end.close()

shards = [os.open(f"shards-{rank}", os.O_WRONLY | os.O_CREAT | os.O_APPEND) for _ in range(64)]
os.dup2(shards[0], 1)
os.dup2(shards[0], 2)
time.sleep(1)
for number, shard in enumerate(shards):
    os.write(shard, f"shard {number}\n".encode())
sys.exit(0)
