"""One reader for each file format. They import NumPy, so each is imported only when needed."""
