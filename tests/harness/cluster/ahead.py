"""Installs the cluster's programs and builds the base image, while uv installs the packages.

So it may import only filelock and psutil. Where the cluster cannot run, its tests say why.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness import tools
from harness.cluster import images, node

with suppress(tools.UnavailableError), ThreadPoolExecutor() as pool:
    node.check_machine()
    images.install_tools()
    list(pool.map(lambda step: step(), [images.base, node.install_programs, tools.helm]))
