"""The rules that turn what was observed of a run into its inputs. `collect` applies them all.

docs/explanation/reuse.md gives the same rules to users.
"""
