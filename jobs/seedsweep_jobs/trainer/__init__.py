"""The trainer: a process of its own that trains models. A runner feeds it, and it sees no store."""
