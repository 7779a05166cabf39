"""The Mamba U-Net, in plain torch so that it runs on any device."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipelines.inference.layers import Conv
from pipelines.inference.plan import UNetShape

OFFSET_GROUPS = 4
GATE_REDUCTION = 8
SUPERVISED_LEVELS = 3  # below the finest


def _conv(inputs: int, outputs: int, kernel: int = 3, dilation: int = 1) -> nn.Module:
    return nn.Sequential(
        Conv(inputs, outputs, kernel, 1, kernel // 2 * dilation, dilation, bias=False),
        nn.BatchNorm3d(outputs, momentum=0.03),
        nn.ReLU(inplace=True),
    )


def _convs(inputs: int, outputs: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(_conv(outputs if i else inputs, outputs) for i in range(count)))


class DeformableConv(nn.Module):
    """A 3 x 3 x 3 convolution whose taps move by learned offsets, one set for each group."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.offsets = nn.Conv3d(inputs, OFFSET_GROUPS * 27 * 3, 1, bias=False)
        nn.init.zeros_(self.offsets.weight)
        self.mix = nn.Conv3d(inputs * 27, outputs, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        batch, _, *sides = features.shape
        device = features.device
        places = torch.cartesian_prod(*(torch.arange(side, device=device) for side in sides))
        taps = torch.cartesian_prod(*[torch.arange(-1, 2, device=device)] * 3)
        offsets = self.offsets(features).float().reshape(batch * OFFSET_GROUPS, 27, 3, -1)
        where = taps[:, None] + places + offsets.transpose(2, 3)
        grid = ((2 * where + 1) / torch.tensor(sides, device=device) - 1).flip(-1)
        grouped = features.float().reshape(batch * OFFSET_GROUPS, -1, *sides)
        sampled = functional.grid_sample(grouped, grid[:, None], align_corners=False)
        mixed: Tensor = self.mix(sampled.reshape(batch, -1, *sides))
        return mixed


def linear_scan(decay: Tensor, added: Tensor) -> Tensor:
    """h[t] = decay[t] h[t - 1] + added[t] along axis 1, by halving: log2(length) steps."""
    if (length := added.shape[1]) == 1:
        return added
    if length % 2:
        padding = (0, 0) * (added.ndim - 2) + (0, 1)
        return linear_scan(*(functional.pad(t, padding) for t in (decay, added)))[:, :length]
    first_decay, second_decay = torch.unflatten(decay, 1, (-1, 2)).unbind(2)
    first, second = torch.unflatten(added, 1, (-1, 2)).unbind(2)
    odd = linear_scan(first_decay * second_decay, second_decay * first + second)
    before = torch.cat([torch.zeros_like(odd[:, :1]), odd[:, :-1]], dim=1)
    return torch.stack([first_decay * before + first, odd], dim=2).flatten(1, 2)


class SelectiveScan(nn.Module):
    """Mamba's block (Gu and Dao 2023) over the voxels in raster order, forwards and backwards."""

    def __init__(self, width: int, inner: int, states: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.enter = nn.Linear(width, 2 * inner, bias=False)
        self.local = nn.Conv1d(inner, inner, 4, padding=3, groups=inner)
        self.select = nn.Linear(inner, 2 * states, bias=False)
        self.step = nn.Linear(inner, inner)
        with torch.device("cpu"):  # on "meta", as when loading, they would import torch's compiler
            self.step.bias = nn.Parameter(torch.logspace(-3, -1, inner).expm1().log())
            self.log_rates = nn.Parameter(torch.arange(1.0, states + 1).log())
        self.skip = nn.Parameter(torch.ones(inner))
        self.leave = nn.Linear(inner, width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # long sums need the digits
            tokens = features.float().flatten(2).transpose(1, 2)
            values, gate = self.enter(self.norm(tokens)).chunk(2, dim=-1)
            values = torch.cat([values, values.flip(1)]).transpose(1, 2)
            values = functional.silu(self.local(values)[..., :-3]).transpose(1, 2)
            write, read = self.select(values)[:, :, None].chunk(2, dim=-1)
            step = functional.softplus(self.step(values))[..., None]
            state = linear_scan(
                (-step * self.log_rates.exp()).exp(), step * values[..., None] * write
            )
            forwards, backwards = ((state * read).sum(dim=-1) + self.skip * values).chunk(2)
            change: Tensor = self.leave((forwards + backwards.flip(1)) * functional.silu(gate))
        return features + change.transpose(1, 2).reshape(features.shape).to(features.dtype)


class _Bottleneck(nn.Module):
    def __init__(self, width: int, inner: int, states: int) -> None:
        super().__init__()
        self.dilated = _conv(width, width, dilation=2)
        self.deformable = nn.Sequential(
            _conv(width, inner, 1), DeformableConv(inner, width), nn.BatchNorm3d(width)
        )
        self.scan = SelectiveScan(width, inner, states)

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.dilated(features)
        scanned: Tensor = self.scan(features + self.deformable(features))
        return scanned.contiguous(memory_format=torch.channels_last_3d)


class _Up(nn.Module):
    """A decoder stage. Its attention gate is worked out on the coarser voxels."""

    def __init__(self, coarse: int, width: int, count: int) -> None:
        super().__init__()
        hidden = max(coarse // GATE_REDUCTION, 1)
        self.of_skip = nn.Conv3d(width, hidden, 2, 2, bias=False)
        self.of_coarse = nn.Conv3d(coarse, hidden, 1)
        self.gate = nn.Conv3d(hidden, 1, 1)
        self.up = nn.ConvTranspose3d(coarse, width, 2, 2)
        self.convs = _convs(width, width, count)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        attention = self.gate((self.of_skip(skip) + self.of_coarse(coarse)).relu()).sigmoid()
        attention = functional.interpolate(2 * attention, scale_factor=2).to(skip.dtype)
        gated = (skip.movedim(1, -1) * attention[:, 0, ..., None]).movedim(-1, 1)  # channels last
        features: Tensor = self.convs(self.up(coarse) + gated)
        return features


class MambaUNet(nn.Module):
    def __init__(self, shape: UNetShape, channels: int, classes: int) -> None:
        super().__init__()
        assert shape.mamba
        widths = shape.widths
        self.encoder = nn.ModuleList(map(_convs, (channels, *widths), widths, shape.encoder_convs))
        self.bottleneck = _Bottleneck(widths[-1], shape.mamba.inner, shape.mamba.states)
        self.decoder = nn.ModuleList(map(_Up, widths[::-1], widths[-2::-1], shape.decoder_convs))
        heads = [nn.Conv3d(width, classes, 1) for width in widths[: SUPERVISED_LEVELS + 1]]
        for head in heads:
            assert head.bias is not None
            head.bias.data[1:] -= 3  # most voxels are background
        self.head, self.coarse_heads = heads[0], nn.ModuleList(heads[1:])

    def _levels(self, image: Tensor) -> list[Tensor]:
        """The decoder's features, the finest first."""
        skips: list[Tensor] = []
        for stage in self.encoder:
            skips.append(stage(functional.max_pool3d(skips[-1], 2) if skips else image))
        levels = [self.bottleneck(skips.pop())]
        for stage in self.decoder:
            levels.insert(0, stage(levels[0], skips.pop()))
        return levels

    def features(self, image: Tensor) -> Tensor:
        """What the head turns into logits."""
        return self._levels(image)[0]

    def forward(self, image: Tensor) -> list[Tensor]:
        """The logits of each supervised level, the finest first."""
        heads = (self.head, *self.coarse_heads)
        return [head(level) for head, level in zip(heads, self._levels(image), strict=False)]
