"""Swin Transformer, version 1, for dense prediction (Liu et al., 2021).

Unlike torchvision's, it keeps the window and its shift on a map that fits in one window, and
padding is attended to. BiRefNet's weights were trained that way.
"""

import re
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from methods.backbones.transformer import (
    FeedForward,
    PatchEmbedding,
    as_map,
    initialize_linear_layers,
)
from methods.tools.modes import recomputed


class Shape(NamedTuple):
    width: int  # of the first stage; each stage doubles it
    depths: tuple[int, ...]
    window: int


SHAPES = {
    "swin_tiny": Shape(96, (2, 2, 6, 2), 7),
    "swin_small": Shape(96, (2, 2, 18, 2), 7),
    "swin_base": Shape(128, (2, 2, 18, 2), 12),
    "swin_large": Shape(192, (2, 2, 18, 2), 12),
    "swin_test": Shape(32, (2, 1, 1, 1), 4),  # for tests; it was never published
}
HEAD_WIDTH = 32


def offset_index(window: int, device: torch.device | None = None) -> Tensor:
    """(w², w²): the row of the bias table for each query and key."""
    cell = torch.arange(window**2, device=device)
    place = cell // window * (2 * window - 1) + cell % window
    return place[:, None] - place + (2 * window - 1) ** 2 // 2


class Windows(NamedTuple):
    """Padding, rolling and cutting into windows, as one reordering of the tokens."""

    order: Tensor  # (n · w²,), into the real tokens followed by the padding
    inverse: Tensor
    barred: Tensor | None  # (n, 1, w², w²): -inf between tokens that the roll brought together

    @staticmethod
    def plan(rows: int, columns: int, window: int, shift: int, device: torch.device) -> "Windows":
        def cut(grid: Tensor) -> Tensor:
            tiles = grid.unflatten(1, (-1, window)).unflatten(0, (-1, window)).transpose(1, 2)
            return tiles.reshape(-1, window**2)

        y, x = (torch.arange(n + -n % window, device=device).roll(-shift) for n in (rows, columns))
        padding = (y[:, None] >= rows) | (x >= columns)
        spare = rows * columns - 1 + padding.flatten().cumsum(0).view_as(padding)
        order = cut(torch.where(padding, spare, y[:, None] * columns + x)).flatten()
        if not shift:
            return Windows(order, order.argsort(), None)
        wrapped = cut(2 * (y[:, None] < shift) + (x < shift))
        barred = torch.where(wrapped[:, :, None] == wrapped[:, None], 0, -torch.inf)
        return Windows(order, order.argsort(), barred[:, None])


class _Reorder(torch.autograd.Function):
    """The gradient of a permutation is its inverse, which is faster than a scatter."""

    @staticmethod
    def forward(ctx: Any, tokens: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return tokens.index_select(1, order)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return grads[0].index_select(1, ctx.saved_tensors[0]), None, None


class WindowAttention(nn.Module):
    index: Tensor

    def __init__(self, width: int, window: int) -> None:
        super().__init__()
        self.window, self.heads = window, width // HEAD_WIDTH
        table = 0.02 * torch.randn((2 * window - 1) ** 2, self.heads)
        self.relative_position_bias_table = nn.Parameter(table)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.register_buffer("index", offset_index(window).flatten(), persistent=False)

    def forward(self, tokens: Tensor, windows: Windows) -> Tensor:
        (batch, real, width), size = tokens.shape, self.window**2
        qkv = self.qkv(tokens)
        if padding := windows.order.shape[0] - real:  # zeros, of which the layer makes its bias
            qkv = torch.cat([qkv, self.qkv.bias.to(qkv.dtype).expand(batch, padding, -1)], 1)
        qkv = _Reorder.apply(qkv, windows.order, windows.inverse)
        parts = qkv.view(batch, -1, size, 3, self.heads, HEAD_WIDTH).permute(3, 0, 1, 4, 2, 5)

        bias = self.relative_position_bias_table.index_select(0, self.index)
        bias = bias.T.reshape(1, self.heads, size, size)
        if (
            windows.barred is None
        ):  # fused kernels take four axes, and broadcast the bias on the first
            query, key, value = parts.flatten(1, 2).unbind()
        else:
            query, key, value = parts.flatten(2, 3).unbind()
            bias = (bias + windows.barred).flatten(0, 1)[None]
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
        mixed = mixed.reshape(parts.shape[1:]).transpose(2, 3).reshape(batch, -1, width)
        return self.proj(_Reorder.apply(mixed, windows.inverse, windows.order)[:, :real])


class Block(nn.Module):
    def __init__(self, width: int, window: int, drop_path: float) -> None:
        super().__init__()
        self.drop_path = drop_path
        self.norm1, self.attn = nn.LayerNorm(width), WindowAttention(width, window)
        self.norm2, self.mlp = nn.LayerNorm(width), FeedForward(width)

    def forward(self, tokens: Tensor, windows: Windows) -> Tensor:
        tokens = self._add(tokens, self.attn(self.norm1(tokens), windows))
        return self._add(tokens, self.mlp(tokens, self.norm2))

    def _add(self, tokens: Tensor, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return tokens + branch
        return tokens + branch * F.dropout(branch.new_ones(len(branch), 1, 1), self.drop_path)


class Merging(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)
        self.norm = nn.LayerNorm(4 * width)

    def forward(self, grid: Tensor) -> Tensor:
        """(B, H, W, C) to (B, H/2, W/2, 2C), rounded up."""
        grid = F.pad(grid, (0, 0, 0, grid.shape[2] % 2, 0, grid.shape[1] % 2))
        cells = grid.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2, 5)
        return self.reduction(self.norm(cells.flatten(3)))


class Stage(nn.Module):
    def __init__(self, width: int, window: int, drop_paths: list[float], last: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, window, rate) for rate in drop_paths)
        self.downsample = nn.Identity() if last else Merging(width)


class Swin(nn.Module):
    def __init__(self, name: str, drop_path: float, checkpoint_activations: bool) -> None:
        super().__init__()
        width, depths, self.window = SHAPES[name]
        self.widths = [width << stage for stage in range(4)]
        self.checkpoint_activations = checkpoint_activations
        self.patch_embed = PatchEmbedding(4, width)
        self.patch_embed.norm = nn.LayerNorm(width)
        rates = [drop_path * n / (sum(depths) - 1) for n in range(sum(depths))]
        self.layers = nn.ModuleList()
        for stage, depth in enumerate(depths):
            self.layers.append(Stage(self.widths[stage], self.window, rates[:depth], stage == 3))
            self.add_module(f"norm{stage}", nn.LayerNorm(self.widths[stage]))
            del rates[:depth]
        initialize_linear_layers(self)

    def forward(self, image: Tensor) -> list[Tensor]:
        """image: (B, 3, H, W), normalised, with sides that 4 divides. Maps at strides 4 to 32."""
        tokens = self.get_submodule("patch_embed.norm")(self.patch_embed(image))
        grid, maps = tokens.unflatten(1, (image.shape[2] // 4, -1)), []
        for number, stage in enumerate(self.layers):
            assert isinstance(stage, Stage)
            (rows, columns), tokens = grid.shape[1:3], grid.flatten(1, 2)
            shifts = 0, self.window // 2
            plans = [Windows.plan(rows, columns, self.window, s, image.device) for s in shifts]
            for n, block in enumerate(stage.blocks):
                tokens = recomputed(
                    block, tokens, plans[n % 2], enabled=self.checkpoint_activations
                )
            maps.append(as_map(getattr(self, f"norm{number}")(tokens), rows))
            grid = stage.downsample(tokens.unflatten(1, (rows, columns)))
        return maps


def from_imagenet(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A classifier's tensors, in the original layout or timm's, without what only it needs."""
    late = "layers.0.downsample.norm.bias" not in tensors  # timm merges at the next stage's start

    def earlier(match: re.Match[str]) -> str:
        return f"layers.{int(match[1]) - late}.downsample"

    return {
        re.sub(r"layers\.(\d)\.downsample", earlier, name): tensor
        for name, tensor in tensors.items()
        if not name.startswith(("head.", "norm.")) and not name.endswith("attn_mask")
    }
