"""An nn.GRU that takes ten kernels per time step for all lanes, where torch takes dozens a lane.

nn.LSTM is not replaced, since it has a fused kernel on a CPU.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def gru(values: Tensor, first: Tensor, *rest: Any) -> Any:
    packed = values.dim() != 3
    if packed or not values.is_cpu or torch.is_autocast_enabled("cpu"):
        return torch.gru(values, first, *rest)
    parameters, biased, depth, dropout, training, bidirectional, batch_first = rest
    parameters = iter(parameters)
    last: list[Tensor] = []
    values = values.movedim(0 if batch_first else 1, 2)
    for level in range(depth):
        values, halves = functional.dropout(values, dropout, training and level > 0), []
        for backwards in range(1 + bidirectional):
            weights = _joined(*(next(parameters) for _ in range(4 if biased else 2)))
            given = values.flip(0) if backwards else values, first[len(last)].T, weights
            states = _scan(*(each[None] for each in given))[0][0]
            last.append(states[-1].T)
            halves.append(states.flip(0) if backwards else states)
        values = torch.cat(halves, 1) if bidirectional else halves[0]
    return values.movedim(2, 0 if batch_first else 1).contiguous(), torch.stack(last)


def _joined(of_input: Tensor, of_state: Tensor, *biases: Tensor) -> Tensor:
    """One matrix that maps [input, 1, state] to both gates and to both parts of the candidate."""
    size = of_state.shape[1]
    input_bias, state_bias = biases or [torch.zeros_like(of_state[:, 0])] * 2

    def spread(rows: Tensor, gap_at: int) -> Tensor:
        return torch.cat([rows[:gap_at], torch.zeros_like(rows[:size]), rows[gap_at:]])

    bias = spread(input_bias, 3 * size) + spread(state_bias, 2 * size)
    return torch.cat([spread(of_input, 3 * size), bias[:, None], spread(of_state, 2 * size)], 1)


class _Scan(torch.autograd.Function):
    """Values and states are [lanes, time, features, batch].

    Each kernel that rounds twice takes a part of every lane's gates. So its vector loop starts
    anew in each lane, and rounds all alike.
    """

    @staticmethod
    def forward(values: Tensor, first: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (lanes, steps, inputs, batch), size = values.shape, first.shape[1]
        columns = values.new_empty(steps + 1, lanes, inputs + 1 + size, batch)
        gates = values.new_empty(steps, lanes, 4 * size, batch)
        states = columns[:, :, -size:]
        columns[:-1, :, :inputs] = values.transpose(0, 1)
        columns[:, :, inputs], states[0] = 1, first
        parts = gates, gates[:, :, : 2 * size], *gates.chunk(4, 2), columns, states, states[1:]
        for all_four, both, reset, update, new, own, column, state, following in zip(
            *parts, strict=False
        ):
            torch.bmm(weights, column, out=all_four)
            torch.sigmoid(both, out=both)
            torch.tanh(torch.addcmul(new, reset, own, out=new), out=new)
            torch.lerp(new, state, update, out=following)
        return states[1:].transpose(0, 1), columns, gates

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
        context.save_for_backward(inputs[2], *output[1:])
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, of_states: Tensor, *_: None) -> tuple[Tensor, Tensor, Tensor]:
        weights, columns, gates = context.saved_tensors
        reset, update, new, own = gates.chunk(4, 2)
        size = new.shape[2]
        # How much each gate's sum moves the step's state.
        slopes = torch.empty_like(gates)
        of_reset, of_update, of_new, of_own = slopes.chunk(4, 2)
        tanh, sigmoid = torch.ops.aten.tanh_backward, torch.ops.aten.sigmoid_backward
        tanh(torch.sub(gates.new_ones(()), update, out=of_new), new, grad_input=of_new)
        sigmoid(
            torch.sub(columns[:-1, :, -size:], new, out=of_update), update, grad_input=of_update
        )
        sigmoid(torch.mul(of_new, own, out=of_reset), reset, grad_input=of_reset)
        torch.mul(of_new, reset, out=of_own)

        of_columns, of_weights = torch.empty_like(columns[:-1]), torch.zeros_like(weights)
        carried, back = torch.zeros_like(new[0]), weights.mT.contiguous()
        parts = of_states.unbind(1), slopes, slopes.unflatten(2, (4, size)), columns.mT, of_columns
        for given, slope, by_gate, column, of_column, of_state, kept in reversed(
            [*zip(*parts, of_columns[:, :, -size:], update, strict=False)]
        ):
            by_gate.mul_(carried.add_(given)[:, None])
            torch.bmm(back, slope, out=of_column)
            of_weights.baddbmm_(slope, column)
            torch.addcmul(of_state, carried, kept, out=carried)
        return of_columns[:, :, : -size - 1].transpose(0, 1), carried, of_weights

    @staticmethod
    def vmap(info: Any, dimensions: tuple[int | None, ...], *given: Tensor) -> Any:
        stacked = (
            each.expand(info.batch_size, *each.shape) if at is None else each.movedim(at, 0)
            for each, at in zip(given, dimensions, strict=True)
        )
        states, *saved = _scan(*(each.flatten(0, 1) for each in stacked))
        return (states.unflatten(0, (info.batch_size, -1)), *saved), (0, None, None)


_scan: Callable[..., tuple[Tensor, ...]] = _Scan.apply
