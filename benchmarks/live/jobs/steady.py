"""A DDP job that keeps a core busy on each rank, and reports to a socket after each turn."""

import socket
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

WIDTH, BATCH, LAYERS = 256, 512, 4
STEPS_PER_TURN = 40

dist.init_process_group("gloo")
layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)]
model = DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
timer = socket.socket(socket.AF_UNIX)
if dist.get_rank() == 0:
    timer.connect(sys.argv[1])

while True:
    for _ in range(STEPS_PER_TURN):
        optimizer.zero_grad()
        model(torch.randn(BATCH, WIDTH)).square().mean().backward()
        optimizer.step()
    if dist.get_rank() == 0:
        timer.send(b".")
