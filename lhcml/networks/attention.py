"""Causal transformer blocks with a key-value cache. Tensors are (tokens, events, width)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lhcml.phasespace.tape import Rows

EVERY = slice(None)
FEW_TOKENS = 6  # up to here, one query at a time beats the fused attention kernels


def attend(q: Tensor, k: Tensor, v: Tensor, present: Tensor | None) -> Tensor:
    """Each query attends to the keys up to its own.

    All are (tokens, events, heads, size), and the queries are the last tokens. A single query
    skips the earlier keys that are not `present`.
    """
    if len(q) > FEW_TOKENS:
        q, k, v = (x.permute(1, 2, 0, 3) for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).permute(2, 0, 1, 3)
    mixed = []
    for keys, query in enumerate(q, len(k) - len(q) + 1):
        if keys == 1:
            mixed.append(v[0])
            continue
        scores = (query * k[:keys]).sum(-1, keepdim=True) * q.shape[-1] ** -0.5
        if present is not None:
            scores[:-1].masked_fill_(~present[: keys - 1, :, None, None], -torch.inf)
        mixed.append((scores.softmax(0) * v[:keys]).sum(0))
    return torch.stack(mixed)


class Block(nn.Module):
    """Self-attention and a feed-forward layer, each normalised first and added back."""

    def __init__(self, width: int, heads: int, expansion: int) -> None:
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, expansion * width)
        self.down = nn.Linear(expansion * width, width, bias=False)
        nn.init.zeros_(self.mix.weight)
        nn.init.zeros_(self.down.weight)

    def forward(
        self, x: Tensor, present: Tensor | None, cache: Tensor | None, position: int, rows: Rows
    ) -> Tensor:
        """With a cache, `x` is the one token at `position`, in some `rows` of the events."""
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, self.heads, -1)).unbind(2)
        if cache is not None:
            cache[0, position, rows], cache[1, position, rows] = k[0], v[0]
            k, v = cache[:, : position + 1, rows]
        x = x + self.mix(attend(q, k, v, present).flatten(2))
        return x + self.down(F.gelu(self.up(self.norms[1](x))))


class Transformer(nn.Module):
    """A stack of causal blocks."""

    def __init__(self, width: int, blocks: int, heads: int, expansion: int) -> None:
        super().__init__()
        self.head_shape = (heads, width // heads)
        self.blocks = nn.ModuleList(Block(width, heads, expansion) for _ in range(blocks))

    def new_cache(self, tokens: int, events: int, like: Tensor) -> Tensor:
        """Room for every block's keys and values, allocated once for a batch."""
        return like.new_zeros(len(self.blocks), 2, tokens, events, *self.head_shape)

    def forward(
        self,
        x: Tensor,
        present: Tensor | None = None,
        cache: Tensor | None = None,
        position: int = 0,
        rows: Rows = EVERY,
    ) -> Tensor:
        """All tokens at once or, with a cache, the one at `position`."""
        for i, block in enumerate(self.blocks):
            x = block(x, present, None if cache is None else cache[i], position, rows)
        return x
