# Any base with Python 3.11 to 3.14, its venv module and glibc 2.28+ will do.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ARG EXTRAS=msk,registry,s3,serve
RUN python3 -m venv /opt/streamlearn
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY streamlearn streamlearn
RUN /opt/streamlearn/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt ".[${EXTRAS}]" \
 && /opt/streamlearn/bin/pip uninstall --yes pip setuptools
# Bytecode that goes by its source's hash stays valid when a builder or a registry changes mtimes.
# Then every kernel is compiled for each CPU level, so that a new container compiles nothing.
RUN /opt/streamlearn/bin/python -m compileall -q -f -j 0 --invalidation-mode checked-hash /opt/streamlearn/lib \
 && /opt/streamlearn/bin/python -P -m streamlearn.worker.precompile

FROM ${BASE}
LABEL org.opencontainers.image.title="streamlearn" \
      org.opencontainers.image.description="Online kernel learning on Kafka streams"
COPY --from=build /opt/streamlearn /opt/streamlearn
# The only two folders that the worker writes to. Group 0 may write too, for platforms that pick the user.
RUN install -d -o 10001 -g 0 -m 775 /var/lib/streamlearn /var/cache/streamlearn \
 && install -d /etc/streamlearn
VOLUME ["/var/lib/streamlearn", "/var/cache/streamlearn"]
ENV PATH=/opt/streamlearn/bin:/usr/local/bin:/usr/bin:/bin \
    NUMBA_CACHE_DIR=/var/cache/streamlearn \
    STREAMLEARN_METRICS_HOST=0.0.0.0
WORKDIR /var/lib/streamlearn
USER 10001:10001
EXPOSE 8080 9108
ENTRYPOINT ["streamlearn"]
CMD ["run", "--config", "/etc/streamlearn/config.yaml"]
