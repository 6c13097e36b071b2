"""A tensor is read on a side stream and dropped, and PyTorch's pool hands its bytes out again.

The first argument, `copy` or `kernel`, does the reading and the refilling. A second one mends it.
"""

import sys

import torch

by_copy, is_mended = sys.argv[1] == "copy", len(sys.argv) > 2
side = torch.cuda.Stream()
ones, twos, result = (torch.full((1 << 20,), value, device="cuda") for value in (1, 2, 0))


def move(source, target):
    return target.copy_(source) if by_copy else torch.add(source, 0, out=target)


tensor = move(ones, torch.empty_like(ones))
torch.cuda._sleep(1)  # The first use of a kernel may wait for the device.
torch.cuda.synchronize()
with torch.cuda.stream(side):
    torch.cuda._sleep(1 << 29)
    move(tensor, result)  # mark: read
if is_mended:
    tensor.record_stream(side)
del tensor
move(twos, torch.empty_like(twos))  # mark: refill
torch.cuda.synchronize()
print("right" if result.equal(ones) else "wrong")
