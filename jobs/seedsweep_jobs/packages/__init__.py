"""The packages of a requirements.txt, from the store to a pod. `seedsweep submit` chooses them."""
