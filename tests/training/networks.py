"""Small torch models, each built from a seed, and a naive average of their weights.

tests/saved/ has states of `Net` under each of `WRAPPERS`, moved by `fill`. Keep those as they are.
"""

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


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.attention = nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        query, key, value = self.attention(self.norms[0](x)).chunk(3, -1)
        x = x + nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return x + self.mlp(self.norms[1](x))


class Transformer(nn.Module):
    """A GPT in float64. No number of ranks divides its vocabulary, and `scale` has one row."""

    WORDS = 2003

    def __init__(self, seed=0, width=70):
        super().__init__()
        torch.manual_seed(seed)
        self.scale = nn.Parameter(torch.full((1,), 0.1))
        self.embedding = nn.Embedding(self.WORDS, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(2))
        self.head = nn.Linear(width, self.WORDS, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("passes", torch.tensor(0))
        self.double()

    def forward(self, words):
        self.passes += self.training
        x = self.embedding(words)
        for block in self.blocks:
            x = block(x)
        return self.head(x) * self.scale


def sentences(step):
    return torch.randint(Transformer.WORDS, (6, 5), generator=torch.Generator().manual_seed(step))


def train_step(model, step, rank=0, ranks=1):
    """Take a step of gradient descent, on this rank's part of the batch."""
    words = sentences(step).chunk(ranks)[rank]
    model.train().zero_grad()
    nn.functional.cross_entropy(model(words[:, :-1]).mT, words[:, 1:]).backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.05 * weight.grad


def naive(averages, model, decay):
    """Return the averages after one more step, in float64. The first `averages` is None."""
    return {
        name: decay * averages[name].double() + (1 - decay) * value.double()
        if averages and value.is_floating_point()
        else value.clone()
        for name, value in model.state_dict().items()
    }
