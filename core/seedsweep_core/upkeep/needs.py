"""What a plan needs of the things that sweeps share."""

from seedsweep_core.documents import Document
from seedsweep_core.plan import Plan


class Needs(Document):
    """Also the content of a hold, once its process has a plan."""

    sweep: str
    names: set[str]
    """Fingerprints, and the digests of data, baselines and a snapshot."""

    @classmethod
    def of(cls, plan: Plan) -> "Needs":
        names = [plan.snapshot]
        names += [g.baseline.rpartition("/")[2].partition(".")[0] for g in plan.gates if g.baseline]
        for each in plan.experiments:
            names.append(each.fingerprint)
            if (task := each.task).kind == "engine":
                names += [task.data, task.weights, task.scaling, task.split]
        return cls(sweep=plan.name, names=set(filter(None, names)))
