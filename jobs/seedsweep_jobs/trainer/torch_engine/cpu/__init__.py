"""Makes training fast on a CPU, while every lane of a pack is still rounded in the same way."""
