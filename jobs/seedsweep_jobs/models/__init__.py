"""The built-in PyTorch models, which are ordinary modules that know nothing of seedsweep.

To add a model, put its module here and give it an entry in `seedsweep_core/catalogue.yaml`. Its
factory gets that entry's arguments, and any of the data's shapes that it has a parameter for (see
`trainer.common.data.shapes_of`). Stored plans name these modules, so do not move or rename them.
"""
