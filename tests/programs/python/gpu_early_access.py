"""Logs a loss that is still on its way to pinned memory. An argument adds the missing wait."""

import sys

import torch

is_mended = len(sys.argv) > 1
losses = torch.ones(1 << 16, device="cuda")
logged = torch.zeros(1 << 16, pin_memory=True)
torch.cuda._sleep(1)  # The first use of a kernel may wait for the device.
torch.cuda.synchronize()

torch.cuda._sleep(1 << 29)
logged.copy_(losses, non_blocking=True)  # mark: download
if is_mended:
    torch.cuda.current_stream().synchronize()
loss = logged[0].item()  # mark: read
torch.cuda.synchronize()
print("right" if loss == 1 else "wrong")
