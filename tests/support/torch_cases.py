"""Small PyTorch models that between them cover the table of ATen ops. Importing this needs PyTorch."""

import torch
from torch import nn
from torch.nn import functional as F


class Wrapped(nn.Module):
    """A function of inputs, and then of layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def floats(*shape):
    return torch.randn(shape)


def integers(*shape, low=-5, high=6, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype)


def padding_mask(batch, length):
    return torch.arange(length) >= length - torch.arange(batch)[:, None]


CASES = {}


def case(inputs, layers=tuple):
    """`inputs(n)` gives inputs whose first axis has size n."""

    def add(function):
        CASES[function.__name__] = inputs, lambda: Wrapped(function, *layers()).eval()
        return function

    return add


@case(lambda n: (floats(n, 4), floats(n, 4)))
def arithmetic(x, y):
    return (
        *(
            x + y,
            torch.add(x, y, alpha=2),
            x - 1,
            1 - x,
            torch.sub(x, y, alpha=3),
            x * y,
            x / y,
            2 / x,
            x // y,
        ),
        *(x % y, torch.fmod(x, y), torch.div(x, y, rounding_mode="trunc"), x**2, x.abs() ** y, 2**x, -x),
        *(
            torch.maximum(x, y),
            torch.min(x, y),
            x.clamp(-0.5, 0.5),
            x.clamp(min=y),
            x.clamp_max(0),
            x.atan2(y),
        ),
        *(
            torch.addcmul(x, x, y, value=2),
            torch.addcdiv(x, x, y),
            x.lerp(y, 0.25),
            (x / (y > 0)).nan_to_num(),
        ),
    )


@case(lambda n: (floats(n, 4),))
def functions(x):
    positive = x.abs() + 0.5
    return (
        *(x.exp(), x.expm1(), x.sin(), x.cos(), x.tanh(), x.sigmoid(), x.erf(), x.erfc(), x.exp2(), x.atan()),
        *(
            positive.log(),
            positive.log1p(),
            positive.log2(),
            positive.sqrt(),
            positive.rsqrt(),
            x.reciprocal(),
        ),
        *(x.floor(), x.ceil(), x.round(), x.round(decimals=1), x.trunc(), x.frac(), x.sign(), x.square()),
        *(x.isnan(), x.isinf(), x.isfinite()),
    )


@case(lambda n: (floats(n, 4), integers(n, 4), integers(n, 4, low=0, high=255, dtype=torch.uint8)))
def promotion(x, i, u):
    mask, divisor = i > 0, i.abs() + 1
    return (
        *(
            x * i,
            1.0 - i,
            i / divisor,
            u / 255,
            u + 200,
            u - i.to(torch.int8),
            mask + mask,
            mask + 1,
            i.sqrt(),
        ),
        *(x.half() + i, x.half() * x.sum(), x + x.double().sum(), i.int() + i.sum(), i + x.double().sum()),
        *(
            x.bfloat16() + x.half(),
            i.div(-3, rounding_mode="trunc"),
            i // divisor,
            i % 3,
            i.fmod(3),
            i.clamp(0.5),
        ),
        *(torch.where(mask, i, x), torch.where(mask, 1.0, 0.0), torch.where(mask, x, 2), torch.cat([x, i])),
        *(u.sum(), mask.sum(0), u.cumsum(1), mask.cumsum(0), u.any(1), x.sum(dtype=torch.float64), x.long()),
        *(
            i.type_as(x),
            x.to(i),
            x.bool(),
            i.masked_fill(mask, 2),
            i**2,
            x.to("cpu", torch.float64, copy=True),
        ),
    )


@case(lambda n: (floats(n, 4), integers(n, 4)))
def logic(x, i):
    a, b = x > 0, i <= 1
    return (
        *(x == i, i != 2, x < i, i >= 0.5, a & b, a | b, a ^ b, ~a, i & 3, i << 2, i >> 1, ~i),
        *(
            x.logical_and(i),
            a.logical_or(b),
            a.logical_xor(b),
            i.logical_not(),
            a.all(),
            a.any(1, keepdim=True),
        ),
    )


@case(lambda n: (floats(n, 4, 6),))
def views(x):
    n = x.size(0)
    return (
        *(
            x.view(n, -1),
            x.transpose(1, 2).reshape(n * 6, 4),
            x.flatten(),
            x.flatten(1),
            x.unflatten(2, (2, -1)),
        ),
        *(
            x.permute(2, 0, 1).contiguous(),
            x[0].t(),
            x.mT,
            x.movedim(0, -1),
            x[:, :1].squeeze(1),
            x.squeeze(2),
        ),
        *(
            x[:, None].expand(-1, 2, -1, -1),
            x[:, :1].expand_as(x),
            x[-1, 1:, ::2],
            x.narrow(2, 1, 3),
            x.flip(1, 2),
        ),
        *(x.unfold(2, 3, 2), x.diagonal(1, 1, 2), x.view_as(x), x.detach().clone()),
        *(*x.chunk(4, 2), *x.split(3, 1), *x.split([1, 5], 2), *x.unbind(1), *x.tensor_split(3, 1)),
        *(
            torch.cat([x, x], -1),
            torch.stack([x, x], 1),
            x.repeat(2, 1, 2),
            x.tile((2,)),
            x.roll(1, 2),
            x.roll(5),
        ),
        *(x.tril(), x.triu(1), x.repeat_interleave(2, 1), x[:, :1, :1].squeeze((1, 2))),
    )


@case(lambda n: (floats(n, 6),))
def sizes(x):
    n, width = x.shape
    return (
        *(
            x.reshape(n * 2, width // 2),
            x / n,
            x * width**-0.5,
            x + n**2,
            x[: n - 1],
            x[:, : (n + 3) % 5 + 1],
            x + (-n),
        ),
        *(torch.arange(n), torch.arange(1, 2 * n, 2, dtype=torch.float32), torch.arange(0, 1, 0.25)),
        *(torch.zeros(n, 2), torch.ones(n, dtype=torch.bool), torch.full((n,), 3), torch.full((n, 1), 1.5)),
        *(x.new_zeros(n), x.new_ones(2, dtype=torch.int32), x.new_full((n,), 2), torch.zeros_like(x)),
        *(
            torch.ones_like(x, dtype=torch.int64),
            torch.full_like(x, 7),
            torch.eye(3),
            torch.linspace(0, 1, 5),
        ),
        *(x + torch.tensor([1.0, 2, 3, 4, 5, 6]), *torch.meshgrid(x[0], x[1], indexing="ij")),
    )


@case(lambda n: (floats(n, 5, 4), integers(n, 2, low=0, high=4)))
def indexing(x, i):
    order = x[:, :, 0].argsort(1)
    return (
        *(x[:, i[0]], x[:, i[0], i[1]], x[i[0] % 2, :, i[1]], x.index_select(2, i[0]), x[:, 0].gather(1, i)),
        *(
            x.gather(1, i[:, :, None]),
            x[0].take_along_dim(i[:1], 1),
            F.embedding(i, x[0]),
            F.one_hot(i, 4),
            order,
        ),
        *(
            x[:, :, 1].scatter(1, order[:, :3], x[:, :, 2]),
            x[:, 0].scatter(1, i, 9.0),
            x.index_fill(1, i[0], 2),
        ),
        *(
            *x.sort(1, descending=True),
            *x.topk(2),
            *x.topk(2, 1, largest=False),
            x.masked_fill(x > 0, -torch.inf),
        ),
    )


@case(lambda n: (floats(n, 3), floats(n, 5), integers(n, 5, low=0, high=3)))
def sums_by_index(x, values, i):
    accumulated = x[0].index_put((i,), values, accumulate=True)
    return x.scatter_add(1, i, values), x.index_add(1, i[0], values, alpha=2), accumulated


@case(lambda n: (floats(n, 3), integers(n, 3)))
def odds_and_ends(x, i):
    edges = torch.tensor([-1, 0, 2])
    return (
        *(
            torch.hstack([x, i]),
            torch.vstack([x, x[0]]),
            x.sigmoid().logit(0.2),
        ),
        *(
            torch.isin(i, edges),
            torch.bucketize(i, edges),
            torch.bucketize(i, edges, right=True, out_int32=True),
        ),
        *(torch.cdist(x, x[:2] + 1, 1), F.pairwise_distance(x, x.exp())),
    )


@case(lambda n: (floats(n, 5),))
def selection(x):
    return x[x > 0], x.masked_select(x < 0), (x > 0).nonzero(), torch.where(x > 0)[1]


@case(lambda n: (floats(n, 3, 5),))
def reductions(x):
    return (
        *(
            x.sum(),
            x.sum((0, 2), keepdim=True),
            x.mean(),
            x.mean(-1),
            x.prod(1),
            x.amax((1, 2)),
            x.amin(0),
            x.max(),
        ),
        *(*x.max(1), x.min(2, keepdim=True)[0], x.argmax(), x.argmin(1), x.var(), x.var(1, unbiased=False)),
        *(
            x.std(2, keepdim=True),
            x.var(1, correction=2),
            *torch.var_mean(x, 2),
            x.logsumexp(1),
            x.cumprod(2),
        ),
        *(x.norm(), x.norm(1, 2), torch.linalg.norm(x, dim=1), F.normalize(x, dim=-1), x.diff(dim=1)),
        F.cosine_similarity(x, x.exp(), 2),
    )


@case(lambda n: (floats(n, 3, 4), floats(n, 4)), lambda: (nn.Linear(4, 5), nn.Linear(4, 2, bias=False)))
def products(x, y, layer, unbiased):
    w, b = layer.weight, layer.bias
    return (
        *(
            layer(x),
            unbiased(y),
            x @ w.t(),
            y.mm(w.t()),
            x.bmm(x.mT),
            y.mv(w[0]),
            w[0].dot(w[1]),
            b.outer(w[0]),
        ),
        *(
            torch.addmm(b, y, w.t()),
            torch.addmm(b, y, w.t(), beta=0.5, alpha=2),
            torch.einsum("nij,nj->ni", x, y),
        ),
        *(torch.baddbmm(x[..., :3] / 0, x, x.mT, beta=0), torch.tensordot(x, w, ([2], [1]))),
    )


@case(lambda n: (3 * floats(n, 4),), lambda: (nn.PReLU(4),))
def activations(x, prelu):
    return (
        *(F.relu(x), F.relu6(x), F.leaky_relu(x, 0.2), F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x)),
        *(
            F.mish(x),
            F.elu(x, 0.5),
            F.selu(x),
            F.celu(x, 2.0),
            F.softplus(x, 2, 3),
            F.logsigmoid(x),
            F.glu(x),
        ),
        *(
            F.hardswish(x),
            F.hardsigmoid(x),
            F.hardtanh(x, -2, 1),
            F.threshold(x, 1, -1),
            prelu(x),
            F.softsign(x),
        ),
        *(F.hardshrink(x), F.softshrink(x), x.softmax(0), x.log_softmax(1), x.softmax(1, torch.float64)),
        F.dropout(x, 0.5, training=False),
    )


def _norms():
    layers = (
        *(nn.BatchNorm2d(4), nn.BatchNorm2d(4, affine=False, track_running_stats=False), nn.GroupNorm(2, 4)),
        *(
            nn.InstanceNorm2d(4, affine=True),
            nn.LayerNorm((3, 5)),
            nn.LayerNorm(5, bias=False),
            nn.RMSNorm(5),
        ),
    )
    for tensor in (x for layer in layers for x in layer.state_dict().values() if x.is_floating_point()):
        tensor.uniform_(0.5, 2)
    return layers


@case(lambda n: (floats(n, 4, 3, 5),), _norms)
def norms(x, *layers):
    return tuple(layer(x) for layer in layers)


@case(
    lambda n: (floats(n, 4, 7, 8),),
    lambda: (
        *(nn.Conv1d(4, 3, 3, 2, 1), nn.Conv3d(1, 2, 2), nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), 2)),
        *(nn.Conv2d(4, 4, 3, padding=1, groups=4, bias=False), nn.Conv2d(4, 2, 4, padding="same")),
        *(nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 1)),
    ),
)
def convolutions(x, conv1d, conv3d, *layers):
    flattened = layers[0](x).view(x.size(0), -1)  # though ours may be channels-last
    return conv1d(x[:, :, 0]), conv3d(x[:, None]), flattened, *(layer(x) for layer in layers)


@case(lambda n: (floats(n, 4, 7, 8),))
def pooling(x):
    return (
        *(
            F.max_pool2d(x, 2),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            *F.max_pool2d(x, 2, return_indices=True),
        ),
        *(
            F.max_pool1d(x[:, 0], 2),
            F.avg_pool1d(x[:, 0], 3, 1),
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        ),
        *(
            F.avg_pool2d(x, 2, divisor_override=3),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_avg_pool2d(x, (3, 2)),
        ),
        *(F.adaptive_max_pool2d(x, 2), F.adaptive_avg_pool1d(x[:, 0], 3), F.max_pool3d(x[:, None], 2)),
    )


@case(lambda n: (floats(n, 4, 6, 8),))
def resampling(x):
    return (
        *(
            F.interpolate(x, scale_factor=2.0),
            F.interpolate(x, (5, 11)),
            F.interpolate(x, 9, mode="nearest-exact"),
        ),
        *(F.interpolate(x, scale_factor=1.7, mode="bilinear"), F.interpolate(x, (9, 5), mode="bicubic")),
        *(
            F.interpolate(x, (4, 9), mode="bilinear", align_corners=True),
            F.interpolate(x[:, 0], 5, mode="linear"),
        ),
        *(
            F.pad(x, (1, 2, 0, -1), value=2.0),
            F.pad(x, (1, 2, 2, 1), "reflect"),
            F.pad(x, (1, 0, 0, 2), "replicate"),
        ),
        *(F.pad(x, (1, 1, 2, 0), "circular"), F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2)),
        *(F.channel_shuffle(x, 2), F.unfold(x, (2, 3), (2, 1), (1, 0), (1, 2))),
    )


@case(lambda n: (floats(n, 2, 5, 4), floats(n, 2, 5, 4), padding_mask(n, 5)))
def attention(q, k, padding):
    attend = F.scaled_dot_product_attention
    return (
        *(
            attend(q, k, k),
            attend(q, k, k, is_causal=True),
            attend(q, k, k, ~padding[:, None, None], scale=0.3),
        ),
        *(attend(q, k, k, q @ k.mT), attend(q, k[:, :1], k[:, :1], enable_gqa=True)),
    )


@case(
    lambda n: (floats(n, 5, 8), padding_mask(n, 5)), lambda: (nn.MultiheadAttention(8, 2, batch_first=True),)
)
def multi_head_attention(x, padding, layer):
    future, other = torch.ones(5, 5, dtype=torch.bool).triu(1), x[:, :3] + 1
    return (
        *(*layer(x, x, x), layer(x, x, x, padding, need_weights=False)[0], *layer(x, other, other)),
        *layer(x, x, x, attn_mask=future, average_attn_weights=False),
    )


def _encoder(**options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options), 2)


@case(
    lambda n: (floats(n, 5, 8), padding_mask(n, 5)),
    lambda: (_encoder(), _encoder(activation="gelu", norm_first=True), nn.TransformerDecoderLayer(8, 2, 16)),
)
def transformers(x, padding, encoder, pre_norm, decoder):
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    return (
        *(encoder(x), encoder(x, src_key_padding_mask=padding), pre_norm(x, src_key_padding_mask=padding)),
        *(pre_norm(x, future, is_causal=True), decoder(x.transpose(0, 1), x.transpose(0, 1), future)),
    )


@case(
    lambda n: (floats(n, 3, 4),),
    lambda: (
        nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
        nn.GRU(4, 3, batch_first=True),
        nn.RNNCell(4, 2),
    ),
)
def recurrent(x, lstm, gru, cell):
    sequence, state = lstm(x)
    return sequence, *state, *gru(x), cell(x[:, 0])


@case(lambda n: (floats(n, 4, 3, 3),), lambda: (nn.Conv2d(4, 4, 1),))
def writes(x, conv):
    through_view = conv(x)
    through_view.view(x.size(0), -1)[:, ::2] = 1
    through_base = x * 2
    earlier = through_base[:, 1]
    through_base.relu_()
    parts = x + 1
    left, right = parts.chunk(2, 1)
    left.mul_(right)
    flipped = parts.flip(1)
    parts[parts > 1] = 0
    parts[:, torch.tensor([0, 2])] += 1
    filled = torch.zeros_like(x)
    filled[:, :2].copy_(x[:, 2:])
    filled[..., 0].fill_(3).add_(x[..., 1].double())
    copy = x.clone()
    before = copy.sum()
    copy.transpose(1, 2).contiguous().zero_()
    copy.masked_fill_(x < 0, 5).clamp_(max=4)
    return through_view, earlier, parts, flipped, filled, before, copy, (x + 0).unsqueeze_(1)
