"""What a store holds, what its sweeps need of that, and the removal of the rest."""
