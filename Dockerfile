# Any Debian base with Python 3.11 or later and venv will do. CONTRIBUTING.md says how to renew the digest.
ARG BASE_IMAGE=docker.io/library/python:3.13.16-slim-trixie@sha256:70729b46c69b4f1e97c4822c1af3df53a1476cf5ddc6c087c0c10bc3a5678c2f

FROM ${BASE_IMAGE} AS build
# binutils strips the wheels' libraries, and does not reach the image.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends binutils && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/reloader \
    && /opt/reloader/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt . \
    && /opt/reloader/bin/pip uninstall --yes pip setuptools \
    && /opt/reloader/bin/python -X no_debug_ranges release/least_root.py /least

# Python, the packages and the libraries that they load: no shell, no pip and no package manager.
FROM scratch
COPY --from=build /least /
ENV PATH=/opt/reloader/bin:/usr/local/bin:/usr/bin:/bin
USER 65532:65532
EXPOSE 9444
ENTRYPOINT ["reloader"]
CMD ["run"]
