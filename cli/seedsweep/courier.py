"""The store proxy's program. A terminal of any version starts it in a cluster under this name."""

from seedsweep_core.store.proxy import main

main()
