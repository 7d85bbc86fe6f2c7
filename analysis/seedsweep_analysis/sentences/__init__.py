"""The sentences of the report and the terminal. They word results, and decide nothing."""
