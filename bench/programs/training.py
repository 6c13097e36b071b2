"""training.py ROUNDS STEPS: prints the time of a step with many small copies and kernels."""

import os
import sys
import time

import torch
from torch import nn

rounds, steps = map(int, sys.argv[1:])
# One core, so that the time does not depend on where the scheduler puts autograd's thread.
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
torch.manual_seed(0)
torch.set_num_threads(1)
layers = [it for _ in range(12) for it in (nn.Linear(128, 128), nn.LayerNorm(128), nn.GELU())]
model = nn.Sequential(*layers).cuda()
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
batches = [[torch.randn(8 + (i + j) % 9, 128).pin_memory() for j in range(16)] for i in range(32)]
losses, times = torch.zeros(steps, pin_memory=True), []
for _round in range(1 + rounds):
    torch.cuda.synchronize()
    start = time.perf_counter_ns()
    for step in range(steps):
        batch = torch.cat([part.to("cuda", non_blocking=True) for part in batches[step % 32]])
        loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses[step].copy_(loss.detach(), non_blocking=True)
    torch.cuda.synchronize()
    times.append((time.perf_counter_ns() - start) / steps)
print("time step", min(times[1:]))
