"""The catalogue's models: ordinary modules that know nothing of packing."""
