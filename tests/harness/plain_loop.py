"""torch.optim over the engine's module and batches, to compare the engine with."""

import copy

import torch
from torch.nn.functional import mse_loss

from harness.modules import HORIZON, LOOKBACK
from seedsweep_jobs.trainer.common.sampler import learning_rate
from seedsweep_jobs.trainer.torch_engine.pack import Pack

# After 21 steps, in float32. cuDNN may use TF32, whose rounding is a thousand times coarser.
TOLERANCE = {"rtol": 1e-4, "atol": 2e-5}
CUDNN_TOLERANCE = {"rtol": 1e-2, "atol": 2e-3}


def windows(series, starts, device):
    rows = torch.stack([torch.from_numpy(series[s : s + LOOKBACK + HORIZON]) for s in starts])
    return rows[:, :LOOKBACK].to(device), rows[:, LOOKBACK:].to(device)


def plain_epochs(setup, series, seed):
    recipe, module = setup.recipe, setup.build(seed)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
    own = {"momentum": 0.9} if recipe.optimizer == "sgd" else {"eps": recipe.eps}
    optimizer = kind[recipe.optimizer](module.parameters(), weight_decay=recipe.weight_decay, **own)
    for epoch in range(1, recipe.epochs + 1):
        optimizer.param_groups[0]["lr"] = learning_rate(recipe, epoch)
        for starts in setup.order(seed, epoch).split(recipe.batch_size):
            inputs, targets = windows(series, starts.tolist(), setup.device)
            optimizer.zero_grad()
            mse_loss(module.train()(inputs), targets).backward()
            optimizer.step()
        with torch.no_grad():
            inputs, targets = windows(series, range(240 - LOOKBACK, 320 - 31), setup.device)
            val_loss = mse_loss(module.eval()(inputs), targets).item()
        yield module, val_loss


def check(setup, series, tolerance=TOLERANCE):
    pack, waiting, states = Pack(setup), [5, 6, 2**40], {}

    def keep_state(module, seed):
        states[seed] = copy.deepcopy(module.state_dict())
        return {}

    pack._evaluator.test_scores = keep_state
    list(pack.train(lambda room: [waiting.pop() for _ in range(min(room, len(waiting)))]))
    assert len(states) == 3
    for seed, state in states.items():
        *_, (module, _) = plain_epochs(setup, series, seed)
        torch.testing.assert_close(state, module.state_dict(), **tolerance)
