"""Drives a training loop of either framework."""

import io

from seedsweep_jobs.trainer.common import checkpoint


def train_all(loop, arrivals, at_once=1000):
    waiting = list(arrivals)

    def more(room):
        count = min(room, at_once - len(loop.running), len(waiting))
        return [waiting.pop(0) for _ in range(count)]

    return {run.seed: run for run in loop.train(more)}


def results(runs):
    return {
        seed: (run.scores, run.series, run.best_epoch, run.epoch_scores, run.sharpness)
        for seed, run in runs.items()
    }


def saved(run, conditions):
    content = io.BytesIO()
    checkpoint.write(content, run, conditions)
    return content.getvalue()


class _StoppedError(Exception):
    pass


def interrupted(new_loop, seeds, after):
    """Stops each seed after so many epochs, then lets all go on together, in other lanes."""
    first, stopped = new_loop(), []
    for seed in seeds:

        def more(room, seed=seed):
            if not first.running:
                return [seed]
            (run,) = first.checkpoints()
            if run.epochs == after:
                stopped.append((seed, saved(run, first.description)))
                raise _StoppedError
            return []

        try:
            next(first.train(more))
        except _StoppedError:
            first.running.clear()
    assert len(stopped) == len(seeds), "a run ended before it could be stopped"
    second = new_loop()
    runs = [checkpoint.read(io.BytesIO(each), seed, second.description) for seed, each in stopped]
    return train_all(second, reversed(runs))
