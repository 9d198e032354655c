"""Small torch models, each built from a seed, and a way to move their weights."""

import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper


class Net(nn.Module):
    """It has tied weights, a table that is not saved, and a submodule really called `module`."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.weight = nn.Parameter(torch.randn(3))
        self.module = nn.Linear(3, 3)
        self.block = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
        self.block[0].weight = self.module.weight
        self.register_buffer("table", torch.ones(3), persistent=False)

    def forward(self, x):
        return self.block(self.module(x * self.weight)) * self.table[:3]


def compiled(model):
    return torch.compile(model, backend="eager")


def in_parts(model):
    model.module = nn.DataParallel(compiled(model.module))
    model.block = checkpoint_wrapper(model.block)
    return model


WRAPPERS = {
    "plain": lambda model: model,
    "compiled": compiled,
    "parallel": nn.DataParallel,
    "checkpointed": checkpoint_wrapper,
    "in parts": in_parts,
    "all": lambda model: compiled(nn.DataParallel(in_parts(model))),
}


def fill(model, step):
    """Give each parameter and buffer values that depend on its place and on the step."""
    with torch.no_grad():
        for place, tensor in enumerate([*model.parameters(), *model.buffers()]):
            values = torch.arange(tensor.numel()).view(tensor.shape)
            tensor.copy_(values + 10 * place + step**2 + 1)
    return model
