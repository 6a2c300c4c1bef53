# Any Debian-like base with Python 3.11 or later and venv will do.
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY constraints.txt pyproject.toml README.md LICENSE ./
COPY reloader reloader
# The root file system is read-only in a pod, so the bytecode is compiled here.
RUN python3 -m venv /opt/reloader \
    && /opt/reloader/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt . \
    && /opt/reloader/bin/pip uninstall --yes pip setuptools \
    && /opt/reloader/bin/python -m compileall -q -j0 --invalidation-mode unchecked-hash /opt/reloader/lib

FROM ${BASE_IMAGE}
# The official images leave out the standard library's bytecode, which every start would then compile again.
RUN python3 -m compileall -q -j0 -x '/(site-packages|test|tests|idlelib|lib2to3|tkinter|turtledemo)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/reloader /opt/reloader
ENV PATH=/opt/reloader/bin:$PATH
USER 65532:65532
EXPOSE 9444
ENTRYPOINT ["reloader"]
CMD ["run"]
