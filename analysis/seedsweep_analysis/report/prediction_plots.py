"""The plots of the section on test predictions."""

import numpy as np
from markupsafe import Markup

from seedsweep_analysis.questions.ensembles import SeedsTogether
from seedsweep_analysis.report.svg import BLUE, frame


def ensemble_scores(together: SeedsTogether, name: str) -> Markup:
    sizes, means, lows, highs = np.array(
        [(each.size, each.mean, each.min, each.max) for each in together.ensembles]
    ).T
    title, across = f"Score of a seed ensemble by its size, for {name}", "Seeds in the ensemble"
    canvas, x, y = frame(title, sizes, [lows, highs], across, together.metric, whole=True)
    canvas.area(x(sizes), y(lows), y(highs), 0.16)
    canvas.line(x(sizes), y(means), BLUE, 2)
    canvas.dots(x(sizes), y(means), BLUE)
    canvas.key("Mean of the ensembles", BLUE)
    canvas.key("Their range", BLUE, "pale area")
    return canvas.svg()
