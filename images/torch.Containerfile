# The `train` container of the built-in models, and the base of images with your own module.
# With PACKAGES=images/locks/tensorflow-cuda.txt it is the TensorFlow image.
# Build from the repository's root. BASE is Debian or Ubuntu, or has Python 3.10 or later.
ARG BASE=docker.io/nvidia/cuda:12.3.2-base-ubuntu22.04@sha256:8cecfe099315f73127d6d5cc43fce32c7ffff4ea0460eefac48f2b7d811ce857
FROM ${BASE}

RUN python3 -c "import ensurepip" 2>/dev/null || { \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-venv \
        && rm -rf /var/lib/apt/lists/*; }

# The base's compatibility libraries replace the node's driver, and fail on GeForce cards.
RUN rm -rf /usr/local/cuda*/compat

ARG PACKAGES=images/locks/torch-cuda.txt
# Only torch's CPU packages need this: https://download.pytorch.org/whl/cpu
ARG PIP_EXTRA_INDEX_URL
ENV PATH=/opt/seedsweep/bin:$PATH PYTHONUNBUFFERED=1
COPY ${PACKAGES} /opt/packages.txt
RUN python3 -m venv /opt/seedsweep \
    && pip install --no-cache-dir --no-deps --requirement /opt/packages.txt

# The code comes last, so that a change to it reuses the layers above.
COPY . /opt/source
RUN pip install --no-cache-dir --no-deps --no-build-isolation /opt/source && pip check

# No USER, so that an image built on this one can install packages. Pods set a user of their own.
CMD ["seedsweep", "--help"]
