# The operator, and the prepare, runner and analysis containers. It has no torch.
# Build from the repository's root. BASE needs Python 3.11 or later, with venv.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
FROM ${BASE}

ARG PACKAGES=images/locks/control.txt
ENV PATH=/opt/seedsweep/bin:$PATH PYTHONUNBUFFERED=1
COPY ${PACKAGES} /opt/packages.txt
RUN python3 -m venv /opt/seedsweep \
    && pip install --no-cache-dir --no-deps --requirement /opt/packages.txt

# The code comes last, so that a change to it reuses the layers above.
COPY . /opt/source
RUN pip install --no-cache-dir --no-deps --no-build-isolation /opt/source && pip check

USER 65532:65532
CMD ["python", "-m", "seedsweep_operator"]
