"""Stacks on sound: the front end of a recogniser, a gated flow, and a vocoder."""

from graphcert.generate.architectures.layers import Layers, leaky
from graphcert.generate.architectures.transformers import Transformer
from graphcert.ops.builder import Tensor


def _recogniser(g: Layers) -> Tensor:
    model, is_raw = Transformer.drawn(g, 0), g.draw.boolean()
    x = g.data(g.batch, g.draw.integer(16, 24)).unsqueeze(1) if is_raw else g.data(g.batch, g.width(), 10)
    x = g.conv(x, g.width(), stride=1 + is_raw, bias=not is_raw)
    x = g.gelu(g.conv(g.gelu(g.group_norm(x) if is_raw else x), model.width, stride=2)).transpose(0, 2, 1)
    if is_raw:  # a convolution stands in for positions
        x = g.linear(g.layer_norm(x), model.width)
        places = g.slice(g.conv(x.transpose(0, 2, 1), model.width, 4, groups=model.heads), 2, 0, -1)
        x = g.layer_norm(x + g.gelu(places).transpose(0, 2, 1))
    else:
        x = x + g.parameter(*x.shape[1:])
    y = g.linear(model.layer(x), g.width())
    return y.op("LogSoftmax", axis=-1) if g.draw.boolean(0.3) else y


def _flow(g: Layers) -> Tensor:
    """Shift one half of the channels by a gated stack on the other, over the frames that each sequence has."""
    half, width, frames = g.draw.choice((4, 8, 9)), g.width(), g.draw.integer(4, 9)
    x, counts = g.data(g.batch, 2 * half, frames), g.place(g.rng().integers(3, frames + 1, g.batch), fed=True)
    mask = g.arange(0, g.length(x, 2)).unsqueeze(0).op("Less", counts.unsqueeze(1)).unsqueeze(1).cast(g.type)
    kept, moved = g.split(g.slice(x * mask, 1, -1, -(2**63) + 1, -1), 1, [half, half])
    y, total = g.conv(kept, width, 1) * mask, None
    for dilation in (1, 2)[: g.draw.integer(1, 2)]:
        if g.draw.boolean():
            both = g.conv(y, 2 * width, dilation=dilation)
            both = g.conv(g.slice(both, 1, 0, width).op("Tanh") * g.slice(both, 1, width).op("Sigmoid"), 2 * width, 1)
            y, skip = (y + g.slice(both, 1, 0, width)) * mask, g.slice(both, 1, width)
        else:
            skip = g.conv(g.pad(y * mask, 1, g.length(y, 2) - (frames - 1)), width, pad=0, groups=width)
            skip = g.gelu(g.layer_norm(skip.transpose(0, 2, 1)).transpose(0, 2, 1))
            y = y + skip
        total = total + skip if total else skip
    shift = g.conv((total or y) * mask, half, 1) * mask
    return g.cat([kept, (moved - shift) * (-(shift * 0.125)).op("Exp") * mask], 1)


def _vocoder(g: Layers) -> Tensor:
    x = g.data(g.batch, g.width(), g.draw.integer(3, 6))
    x = g.conv(g.pad(x, 2, 2, mode="reflect"), g.width(), 5, pad=0) if g.draw.boolean(0.3) else g.conv(x, g.width(), 5)
    for _ in range(g.draw.integer(1, 2)):
        x = g.up_conv(leaky(x), g.width())
        branches = [x, x]
        for at, dilation in ((0, 1), (0, 2), (1, 3)):
            branches[at] = g.conv(leaky(branches[at]), x.shape[1], dilation=dilation) + branches[at]
        x = (branches[0] + branches[1]) / 2
    y = g.conv(leaky(x), 1, 5, bias=False)
    return y.op("Tanh") if g.draw.boolean(0.3) else y


def audio(g: Layers) -> Tensor:
    return g.draw.choice((_vocoder, _flow, _recogniser, _recogniser))(g)
