"""The com.microsoft operators that ONNX Runtime's optimiser, its quantiser and skl2onnx write into model files.

An input or attribute that is not named here raises, so that the model has no truth rather than a wrong one.
"""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from onnx_matrix_runner.reference.operators import Operator, erf, integer_product

OPERATORS: list[type[OpRun]] = []


class Microsoft(Operator):
    op_domain = "com.microsoft"

    def __init_subclass__(cls) -> None:
        OPERATORS.append(cls)

    def _load_attributes(self) -> None:
        self._schema = None  # Or it would take the defaults of the standard's operator of the same name.
        super()._load_attributes()


def _padded(inputs: tuple[Any, ...], count: int) -> list[Any]:
    """With None for each optional one that is left out."""
    return [*inputs, *[None] * (count - len(inputs))]


def _plus(x: Any, bias: Any) -> Any:
    return x if bias is None else x + bias


def _gelu(x: Any) -> Any:
    return x * (1 + erf(x / math.sqrt(2))) / 2


def _normalised(x: Any, scale: Any, epsilon: float, centred: bool = True, axis: int = -1) -> Any:
    axes = tuple(range(axis % x.ndim, x.ndim))
    x = x - x.mean(axes, keepdims=True) if centred else x
    return x / np.sqrt(np.square(x).mean(axes, keepdims=True) + epsilon) * scale


def _unsupported(*given: Any) -> None:
    if any(item is not None for item in given):
        raise NotImplementedError("an optional input of a com.microsoft operator")


class Gelu(Microsoft):
    def compute(self, x: Any) -> Any:
        return _gelu(x)


class BiasGelu(Microsoft):
    def compute(self, x: Any, bias: Any) -> Any:
        return _gelu(x + bias)


class FastGelu(Microsoft):
    def compute(self, x: Any, bias: Any = None) -> Any:
        x = _plus(x, bias)
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2


class QuickGelu(Microsoft):
    def compute(self, x: Any, alpha: float = 1.702) -> Any:
        return x * (1 + np.tanh(alpha * x / 2)) / 2


class FusedMatMul(Microsoft):
    def compute(self, a: Any, b: Any, alpha: float = 1, **flags: int) -> Any:
        _unsupported(flags.get("transBatchA") or None, flags.get("transBatchB") or None)
        a, b = (
            x.swapaxes(-1, -2) if flags.get(name) and x.ndim > 1 else x for x, name in ((a, "transA"), (b, "transB"))
        )
        return alpha * (a @ b)


class SimplifiedLayerNormalization(Microsoft):
    op_domain = ""

    def compute(self, x: Any, scale: Any, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Any:
        return _normalised(x, scale, epsilon, centred=False, axis=axis)


class SkipLayerNormalization(Microsoft):
    def compute(
        self, x: Any, skip: Any, scale: Any, shift: Any = None, bias: Any = None, epsilon: float = 1e-12
    ) -> Any:
        total = _plus(x + skip, bias)
        return _with_sum(self, _plus(_normalised(total, scale, epsilon), shift), total)


class SkipSimplifiedLayerNormalization(Microsoft):
    def compute(self, x: Any, skip: Any, scale: Any, bias: Any = None, epsilon: float = 1e-12) -> Any:
        total = _plus(x + skip, bias)
        return _with_sum(self, _normalised(total, scale, epsilon, centred=False), total)


def _with_sum(operator: OpRun, result: Any, total: Any) -> tuple[Any, ...]:
    _unsupported(*(name or None for name in operator.output[1:3]))
    return result, total, total, total


class EmbedLayerNormalization(Microsoft):
    def compute(self, *inputs: Any, epsilon: float = 1e-12, mask_index_type: int = 1) -> Any:
        ids, segments, words, places, kinds, scale, shift, mask, positions = _padded(inputs, 9)
        total = words[ids] + places[np.arange(ids.shape[1]) if positions is None else positions]
        total = total if segments is None else total + kinds[segments]
        lengths = np.zeros(len(ids)) if mask is None else (mask == 1).sum(axis=1)
        return _normalised(total, scale, epsilon) + shift, lengths.astype(np.int32), total


def _attended(q: Any, k: Any, v: Any, mask: Any, bias: Any, given: dict[str, Any]) -> Any:
    """Each of q, k and v is [batch, length, heads * size]. The mask is of ones, or each row's length."""
    heads, fill = given.pop("num_heads"), given.pop("mask_filter_value", -10000)
    scale, is_causal = given.pop("scale", 0), given.pop("unidirectional", 0)
    _unsupported(*(value or None for value in given.values()))
    q, k, v = (x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (q, k, v))
    scores = _plus(q @ k.swapaxes(2, 3) * (scale or 1 / math.sqrt(q.shape[-1])), bias)
    if mask is not None:
        kept = np.arange(k.shape[2]) < mask.reshape(len(q), 1) if mask.ndim == 1 else mask > 0
        scores = scores + np.where(kept.reshape(len(q), 1, -1, k.shape[2]), 0, fill).astype(scores.dtype)
    if is_causal:
        scores = np.where(np.tri(q.shape[2], dtype=bool), scores, -np.inf)
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed = (shares / shares.sum(axis=-1, keepdims=True) @ v).swapaxes(1, 2)
    return mixed.reshape(*mixed.shape[:2], -1)


class Attention(Microsoft):
    def compute(self, x: Any, weights: Any, *optional: Any, qkv_hidden_sizes: Any = None, **given: Any) -> Any:
        bias, mask, past, added, past_length = _padded(optional, 5)
        _unsupported(past, past_length, *self.output[1:])
        ends = np.cumsum(qkv_hidden_sizes)[:2] if qkv_hidden_sizes else 3
        q, k, v = np.split(_plus(x @ weights, bias), ends, axis=-1)
        return _attended(q, k, v, mask, added, given)


class MultiHeadAttention(Microsoft):
    def compute(self, q: Any, k: Any, v: Any, *optional: Any, **given: Any) -> Any:
        bias, mask, added, *past = _padded(optional, 7)
        _unsupported(*past, *self.output[1:], k.ndim != 3 or None)
        if bias is not None:
            q, k, v = map(np.add, (q, k, v), np.split(bias, [q.shape[-1], 2 * q.shape[-1]]))
        return _attended(q, k, v, mask, added, given)


class MatMulNBits(Microsoft):
    def compute(self, a: Any, packed: Any, scales: Any, *optional: Any, bits: int = 4, **given: int) -> Any:
        zeros, order, bias = _padded(optional, 3)
        # At that level the runtime may quantise the input as it likes.
        _unsupported(order, given.get("accuracy_level", 0) > 1 or None)
        depth, width, block = given["K"], given["N"], given["block_size"]
        blocks = -(-depth // block)

        def unpacked(array: Any) -> Any:
            parts = array.reshape(width, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
            return (parts & (2**bits - 1)).reshape(width, -1).astype(a.dtype)

        if zeros is not None:
            zeros = (unpacked(zeros) if zeros.dtype == np.uint8 else zeros.reshape(width, -1))[:, :blocks, None]
        steps = unpacked(packed).reshape(width, blocks, block) - (2 ** (bits - 1) if zeros is None else zeros)
        weights = (steps * scales.reshape(width, blocks, 1)).reshape(width, -1)[:, :depth]
        return _plus(a @ weights.T, bias)


class MatMulIntegerToFloat(Microsoft):
    def compute(self, a: Any, b: Any, a_scale: Any, b_scale: Any, *optional: Any) -> Any:
        a_zero, b_zero, bias = _padded(optional, 3)
        return _plus((integer_product(a, b, a_zero, b_zero) * a_scale * b_scale).astype(a_scale.dtype), bias)


def _real(steps: Any, scale: Any, zero: Any) -> Any:
    return (steps.astype(np.float32) - (0 if zero is None else zero)) * scale


def _quantised(x: Any, scale: Any, zero: Any, dtype: Any) -> Any:
    return _plus(np.rint(x / scale), zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


class QLinearAdd(Microsoft):
    combine: Any = np.add

    def compute(self, *inputs: Any) -> Any:
        result = self.combine(_real(*inputs[:3]), _real(*inputs[3:6]))
        return _quantised(result, inputs[6], _padded(inputs, 8)[7], inputs[0].dtype)


class QLinearMul(QLinearAdd):
    combine = np.multiply


class QLinearSigmoid(Microsoft):
    def compute(self, x: Any, scale: Any, zero: Any, y_scale: Any, y_zero: Any = None) -> Any:
        return _quantised((1 + np.tanh(_real(x, scale, zero) / 2)) / 2, y_scale, y_zero, x.dtype)


class QLinearGlobalAveragePool(Microsoft):
    def compute(self, x: Any, scale: Any, zero: Any, y_scale: Any, y_zero: Any, channels_last: int = 0) -> Any:
        axes = tuple(range(2 - channels_last, x.ndim - channels_last))
        return _quantised(_real(x, scale, zero).mean(axes, keepdims=True), y_scale, y_zero, x.dtype)


class QGemm(Microsoft):
    def compute(self, *inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Any:
        a, a_scale, a_zero, b, b_scale, b_zero, bias, y_scale, y_zero = _padded(inputs, 9)
        sums = _plus(integer_product(a.T if transA else a, b.T if transB else b, a_zero, b_zero), bias)
        result = (sums * alpha * a_scale * b_scale).astype(np.float32)
        return result if y_scale is None else _quantised(result, y_scale, y_zero, y_zero.dtype)


class Tokenizer(Microsoft):
    def compute(self, texts: Any, mark: int, mincharnum: int, pad_value: str, tokenexp: str) -> Any:
        _unsupported(mark or None)
        pattern = re.compile(tokenexp, re.ASCII)
        rows = [[word[0] for word in pattern.finditer(text) if len(word[0]) >= mincharnum] for text in texts.flat]
        width = max(map(len, rows), default=0)
        padded = [row + [pad_value] * (width - len(row)) for row in rows]
        return np.array(padded, object).reshape(*texts.shape, width)
