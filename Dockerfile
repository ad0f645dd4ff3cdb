# One target for each image: manager, agent, router, storage-initializer and model-server.
#
#   docker build --target manager --tag salver/manager:0.1.0 .
#
# Libraries are stacked so that images share layers, and Salver's own code is the top layer of each:
#
#   core ─┬─ router
#         ├─ storage ─┬─ storage-initializer
#         │           └─ sinks ── agent
#         └─ control ─┬─ manager
#                     └─ frameworks ── model-server

# A Debian image with Python and pip. After Python 3.12, model-server is built without the kserve SDK.
ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS tools
RUN pip install --no-cache-dir --cert /etc/ssl/certs/ca-certificates.crt --target /uv "uv>=0.13,<0.14"
WORKDIR /source
COPY pyproject.toml uv.lock ./
# py-rattler fetches the local cluster, which no image runs.
RUN locked() { /uv/bin/uv export --quiet --frozen --no-dev --no-emit-project --no-header --prune py-rattler "$@"; } \
    && mkdir /locks \
    && locked --extra tracing --prune kubernetes --prune cryptography --prune aiohttp --prune yarl >/locks/core.txt \
    && locked --extra storage --prune kubernetes >/locks/storage.txt \
    && locked --extra agent --prune kubernetes >/locks/sinks.txt \
    && locked >/locks/control.txt \
    && locked --extra sklearn --extra xgboost --extra lightgbm --extra onnx --extra sdk >/locks/frameworks.txt \
    && printf '#!/bin/sh\nexec /mnt/uv pip install --python /usr/local/bin/python %s "$@"\n' \
       '--quiet --no-deps --no-cache --compile-bytecode --system-certs' >/locks/install \
    && chmod 755 /locks/install

# Only what the layers of libraries depend on, so that an edit elsewhere in pyproject.toml rebuilds none of them.
FROM scratch AS installer
COPY --from=tools /uv/bin/uv /uv
COPY --from=tools /locks/ /

FROM ${BASE} AS core
# Nothing can be compiled on a read-only filesystem, so it is done here. The official image ships no bytecode.
RUN python -m compileall -q -j 0 -x '/(test|tests|lib2to3|site-packages)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
ENV PYTHONUNBUFFERED=1 HOME=/tmp
RUN --mount=from=installer,target=/mnt /mnt/install -r /mnt/core.txt

FROM core AS storage
RUN --mount=from=installer,target=/mnt /mnt/install -r /mnt/storage.txt

FROM storage AS sinks
RUN --mount=from=installer,target=/mnt /mnt/install -r /mnt/sinks.txt

FROM core AS control
RUN --mount=from=installer,target=/mnt /mnt/install -r /mnt/control.txt

FROM control AS frameworks
# LightGBM links to the system's OpenMP.
RUN apt-get update -qq && apt-get install -qqy --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
# ONNX Runtime asks for this locale to put text in lower case, and the one that every Debian has does that alike.
RUN ln -s C.utf8 /usr/lib/locale/en_US.utf8
RUN --mount=from=installer,target=/mnt /mnt/install -r /mnt/frameworks.txt

FROM core AS package
COPY . /source
RUN --mount=from=installer,target=/mnt /mnt/install --prefix /package /source

FROM core AS router
COPY --from=package /package/ /usr/local/
USER 1000:1000
ENTRYPOINT ["salver", "router"]

FROM storage AS storage-initializer
COPY --from=package /package/ /usr/local/
USER 1000:1000
ENTRYPOINT ["salver", "storage-initializer"]

FROM sinks AS agent
COPY --from=package /package/ /usr/local/
USER 1000:1000
ENTRYPOINT ["salver", "agent"]

FROM frameworks AS model-server
COPY --from=package /package/ /usr/local/
USER 1000:1000
ENTRYPOINT ["salver", "model-server"]

FROM control AS manager
# KServe's Deployment runs /manager, so changing its image is enough to try Salver.
RUN printf '#!/bin/sh\nexec salver manager "$@"\n' >/manager && chmod 755 /manager
COPY --from=package /package/ /usr/local/
USER 1000:1000
ENTRYPOINT ["/manager"]
