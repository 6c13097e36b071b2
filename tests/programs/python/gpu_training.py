"""Trains a small model with PyTorch: `eager`, `graphs`, `compile`; or under torchrun, `ddp`
or `nccl`."""

import os
import sys

import torch
from torch import nn

mode = sys.argv[1]
torch.manual_seed(1)
model = nn.Sequential(nn.Linear(256, 512), nn.LayerNorm(512), nn.GELU(), nn.Linear(512, 8)).cuda()
if mode in ("ddp", "nccl"):
    # NCCL lets two ranks share a GPU only if it takes them to be on different hosts.
    os.environ["NCCL_HOSTID"] = os.environ["RANK"]
    torch.distributed.init_process_group("gloo" if mode == "ddp" else "nccl")
    model = nn.parallel.DistributedDataParallel(model)
elif mode == "compile":
    model = torch.compile(model)
elif mode == "graphs":
    model = torch.cuda.make_graphed_callables(model, (torch.randn(64, 256, device="cuda"),))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=True)
uploads = torch.cuda.Stream()

for _ in range(30):
    with torch.cuda.stream(uploads):
        batch = torch.randn(64, 256).pin_memory().to("cuda", non_blocking=True)
    torch.cuda.current_stream().wait_stream(uploads)
    batch.record_stream(torch.cuda.current_stream())
    loss = (model(batch) - batch[:, :8]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

sys.stdout.write(f"result {loss.item():.6f}\n")
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
