"""An epsilon-greedy bandit in plain Python, so that a warm start has almost nothing to save."""

import random
import sys

seed, steps = map(int, sys.argv[1:])
random.seed(seed)
chances = [0.1, 0.3, 0.5, 0.55]
estimates, pulls, regret = [0.0] * 4, [0] * 4, 0.0
for _ in range(steps):
    arm = random.randrange(4) if random.random() < 0.1 else estimates.index(max(estimates))
    pulls[arm] += 1
    estimates[arm] += ((random.random() < chances[arm]) - estimates[arm]) / pulls[arm]
    regret += max(chances) - chances[arm]
print(f"test loss: {regret / steps}")
