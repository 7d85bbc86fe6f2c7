import os

seed = int(os.environ["SEED"])
assert seed != 2 or "MENDED" in os.environ
print("acc:", 0.5 + seed / 100)
print("rate:", 7.5e-05)
