# Any image with apt. Its python3 is used if it has one.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS build
RUN python3 -c 'import ensurepip' 2>/dev/null \
    || (apt-get update && apt-get install -y --no-install-recommends ca-certificates python3-venv)
# pip stays out of the environment that is shipped.
RUN python3 -m venv /opt/pip && python3 -m venv --without-pip /opt/topocast
ENV PIP_PYTHON=/opt/topocast/bin/python PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# For a package mirror: its address, and the file of its certificate authority.
ARG PIP_INDEX_URL
ARG PIP_CERT
WORKDIR /src
# Cloud SDKs, parted by spaces or commas. oci is left out by default, as it alone takes 540 MB.
ARG EXTRAS="aws gcp nebius"
COPY requirements requirements
RUN for name in base $(echo "$EXTRAS" | tr , ' '); do cat "requirements/$name.txt" || exit; done >pinned.txt \
    && /opt/pip/bin/pip install --quiet --require-hashes --no-deps --only-binary :all: -r pinned.txt
COPY pyproject.toml README.md LICENSE ./
COPY pipeline pipeline
COPY stages stages
COPY topocast topocast
# pip also compiles the bytecode, which a read-only root could not keep later.
RUN /opt/pip/bin/pip install --quiet --no-deps .

FROM ${BASE}
# The broker's tools: ibnetdiscover and lldpctl. No daemon of theirs is ever started.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates infiniband-diags lldpd \
        $(command -v python3 >/dev/null || echo python3) \
    && chmod u-s,a+rx /usr/sbin/lldpcli \
    && useradd --uid 65532 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin topocast \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/debconf/*-old
COPY --from=build /opt/topocast /opt/topocast
COPY config/packaging/image-config.yaml /etc/topocast/config.yaml
RUN ln -s /opt/topocast/bin/topocast /opt/topocast/bin/topograph /usr/local/bin/

ARG VERSION=0.3.0
ARG REVISION=
ARG SOURCE=
LABEL org.opencontainers.image.title="topocast" \
      org.opencontainers.image.description="Discovers how a GPU cluster is wired and publishes it to its schedulers" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}" \
      org.opencontainers.image.source="${SOURCE}"
ENV PATH=/opt/topocast/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8
USER 65532:65532
EXPOSE 49021
ENTRYPOINT ["topocast"]
CMD ["serve"]
