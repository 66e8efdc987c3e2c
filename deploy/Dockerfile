# From the repository's root: docker build --file deploy/Dockerfile --tag mediastinode .
# The full image has the compiler that pyjpegls needs.
FROM python:3.14-bookworm AS build
COPY pyproject.toml README.md LICENSE /source/
COPY dicomnode /source/dicomnode
COPY pipeline /source/pipeline
COPY templates /source/templates
RUN python -m venv /opt/mediastinode \
    && /opt/mediastinode/bin/pip install --no-cache-dir "/source[cluster]"

FROM python:3.14-slim-bookworm
RUN useradd --uid 10001 --home-dir /data --no-create-home --shell /usr/sbin/nologin mediastinode \
    && install -d -o mediastinode -g mediastinode -m 700 /data
COPY --from=build /opt/mediastinode /opt/mediastinode
ENV PATH=/opt/mediastinode/bin:$PATH \
    MEDIASTINODE_DATA_DIR=/data \
    XDG_CACHE_HOME=/data/cache \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 11112 8080
HEALTHCHECK --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
ENTRYPOINT ["mediastinode"]
CMD ["serve"]
