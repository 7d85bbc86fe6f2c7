"""The sweep file, the plan, the records and the store: what every other part shares."""
