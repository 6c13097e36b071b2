"""Trains a small model from a DataLoader that forks workers and pins its batches.

A correct program. The final loss is the same on every run, so tracing must not change it.
"""

from mpi4py import MPI  # isort: skip

import os

import torch
from torch.utils.data import DataLoader, TensorDataset

SAMPLES, FEATURES, EPOCHS = 2048, 256, 3


def main():
    # cuBLAS is reproducible only with a fixed workspace.
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.set_num_threads(1)
    torch.manual_seed(0)

    inputs = torch.randn(SAMPLES, FEATURES)
    targets = inputs @ torch.randn(FEATURES, 1)
    loader = DataLoader(
        TensorDataset(inputs, targets),
        batch_size=128,
        shuffle=True,
        num_workers=2,
        pin_memory=True,
        multiprocessing_context="fork",
    )
    model = torch.nn.Linear(FEATURES, 1).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)

    # Each epoch forks new workers, from the second on with pinned blocks alive.
    for _ in range(EPOCHS):
        for batch, expected in loader:
            predicted = model(batch.cuda(non_blocking=True))
            loss = torch.nn.functional.mse_loss(predicted, expected.cuda(non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    world = MPI.COMM_WORLD
    print(f"dataloader loss {world.allreduce(loss.item()) / world.size:.6f}")


if __name__ == "__main__":
    main()
