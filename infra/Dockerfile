# From the repository's root: docker build -f infra/Dockerfile -t dsm-platform .
FROM python:3.14-slim

# rasterio's wheels need expat, and the boosting libraries need OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 libgomp1 \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY dsm_platform /source/dsm_platform
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[dask,postgres,xgboost]"

COPY infra/dagster.yaml /workspace/dagster/dagster.yaml
RUN useradd --create-home dsm && mkdir /workspace/dagster/storage && chown -R dsm /workspace
USER dsm
ENV DSM_WORKSPACE=/workspace DAGSTER_HOME=/workspace/dagster
WORKDIR /workspace
CMD ["dsm", "--help"]
