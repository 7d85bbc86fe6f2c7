"""Keras versions of built-in models, named under `tensorflow` in catalogue.yaml. Images are
channels-last. Stored plans name these modules, so do not move or rename them."""
