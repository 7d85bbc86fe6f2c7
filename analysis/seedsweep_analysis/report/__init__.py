"""Everything that people read: the sentences, the page with its plots, and tables for a paper."""
