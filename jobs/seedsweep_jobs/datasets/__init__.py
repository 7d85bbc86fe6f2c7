"""Finds data sets, and reads them into the arrays that the engine keeps on its device."""
