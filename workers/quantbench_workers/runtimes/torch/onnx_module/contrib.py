"""onnxruntime's own operators for language models, from torch's kernels."""

import torch
from torch import Tensor
from torch.nn import functional

from quantbench_workers.runtimes.torch.onnx_module.calls import Call, Operator

_INT4_BLOCKS = (32, 64, 128, 256)  # that torch's kernel takes, on rows in sixteens


def _matmul_n_bits(
    call: Call,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    order: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """torch has a block-wise kernel for 4 bits, in bfloat16. Other weights are widened once."""
    bits, block, inputs, outputs = (call.get(x, 4) for x in ("bits", "block_size", "K", "N"))
    if order is not None or bits not in (4, 8) or (zeros is not None and zeros.is_floating_point()):
        raise NotImplementedError("this layout")
    fits = bits == 4 and block in _INT4_BLOCKS and not (outputs % 16 or inputs % block)
    has_kernel = fits and x.device.type == "cpu"
    if not call.kept:
        codes, scales = (
            _unpacked(packed, bits).reshape(outputs, -1, block),
            scales.reshape(outputs, -1),
        )
        middle = torch.full_like(scales, 2 ** (bits - 1))
        if zeros is not None:
            middle = _unpacked(zeros.reshape(outputs, -1), bits)[:, : scales.shape[1]].to(scales)
        if has_kernel:
            weight = torch._convert_weight_to_int4pack_for_cpu(codes.flatten(1).int(), 1)
            grid = torch.stack([scales.T, ((8 - middle) * scales).T], -1).bfloat16().contiguous()
            call.kept.extend([weight, grid])
        else:
            call.kept.append(
                ((codes - middle[..., None]) * scales[..., None]).flatten(1)[:, :inputs]
            )
    if has_kernel:
        rows = x.reshape(-1, inputs).bfloat16()
        product = torch._weight_int4pack_mm_for_cpu(rows, call.kept[0], block, call.kept[1])
        product = product.reshape(*x.shape[:-1], outputs).to(x.dtype)
    else:
        product = functional.linear(x, call.kept[0])
    return product if bias is None else product + bias


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    return packed if bits == 8 else torch.stack([packed & 15, packed >> 4], -1).flatten(-2)


def _rotary(call: Call, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    call.require(interleaved=0)
    if x.ndim != 3 or positions.ndim != 2:
        raise NotImplementedError("this layout")
    heads = call.get("num_heads") or x.shape[2] // (2 * cos.shape[1])
    return _rotated(torch.unflatten(x, 2, (heads, -1)), positions, cos, sin).flatten(2)


def _rotated(heads: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = cos.shape[1]
    first, second, rest = heads[..., :half], heads[..., half : 2 * half], heads[..., 2 * half :]
    cos, sin = cos[positions][:, :, None], sin[positions][:, :, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], -1)


def _group_query_attention(
    call: Call,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor,
    past_value: Tensor,
    lengths: Tensor,
    total: Tensor,
    *further: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """For sequences of one length. A past with room for the new tokens is written in place."""
    heads, shared, tokens = call.get("num_heads"), call.get("kv_num_heads"), query.shape[1]
    end = int(total)
    call.require(rotary_interleaved=0)
    if any(each is not None for each in further[2:]):
        raise NotImplementedError("a bias, positions or sinks")
    if key is None or value is None:
        size = query.shape[2] // (heads + 2 * shared)
        query, key, value = torch.split(query, [heads * size, shared * size, shared * size], 2)
    places = torch.arange(end - tokens, end, device=query.device)
    query, key, value = (
        torch.unflatten(x, 2, (-1, past_key.shape[3])) for x in (query, key, value)
    )
    if call.get("do_rotary") and further[0] is not None and further[1] is not None:
        query, key = (_rotated(x, places[None], further[0], further[1]) for x in (query, key))
    presents = []
    for past, new in ((past_key, key), (past_value, value)):
        if past.shape[2] >= end:
            past[:, :, end - tokens : end] = new.transpose(1, 2)
        presents.append(past if past.shape[2] >= end else torch.cat([past, new.transpose(1, 2)], 2))
    keys, values = (each[:, :, :end] for each in presents)
    distance = places[:, None] - torch.arange(end, device=query.device)
    window = call.get("local_window_size", -1)
    seen = (distance >= 0) & (distance < (window if window > 0 else end))
    query, scale = query.transpose(1, 2), call.get("scale") or query.shape[3] ** -0.5
    if cap := call.get("softcap"):
        keys, values = (each.repeat_interleave(heads // shared, 1) for each in (keys, values))
        scores = cap * torch.tanh(query @ keys.mT * scale / cap)
        output = scores.masked_fill(~seen, -torch.inf).softmax(-1) @ values
    else:
        output = functional.scaled_dot_product_attention(
            query, keys, values, seen, scale=scale, enable_gqa=True
        )
    return output.transpose(1, 2).flatten(2), presents[0], presents[1]


OPERATORS: dict[str, Operator] = {
    "GroupQueryAttention": _group_query_attention,
    "MatMulNBits": _matmul_n_bits,
    "RotaryEmbedding": _rotary,
}
