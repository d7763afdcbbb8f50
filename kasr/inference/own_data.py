"""The dev and test data that a model's recipe named."""

from kasr.data import splits
from kasr.data.records import Dataset
from kasr.errors import UsageError
from kasr.inference.loaded import Loaded
from kasr.runs import run_around


def own_sets(model: Loaded, role: str) -> list[Dataset]:
    """From the run that the model lies in; a model that was moved out still knows its corpora."""
    sets = []
    if run := model.folder and run_around(model.folder):
        sets = splits.own_sets(run, role)
    elif sources := model.bundle.data.get(role):
        sets = splits.read_sets(sources, role)
    if not sets:
        raise UsageError(f"This model knows of no {role} data. Name a manifest, a corpus folder or CORPUS:SPLIT.")
    return sets
