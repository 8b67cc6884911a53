# Build from the repository's root: docker build -f workers/Dockerfile -t streamopt .
FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY streamopt /src/streamopt
RUN pip install --no-cache-dir "/src[workers]" && rm -r /src

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 streamopt \
    && install -d -o streamopt -g streamopt /history /state
USER 1000
WORKDIR /home/streamopt
COPY workers workers

# numba keys its cache by processor: on another kind, each container compiles once for itself.
ENV NUMBA_CACHE_DIR=/home/streamopt/kernels PYTHONUNBUFFERED=1
RUN python -m workers.warm

CMD ["streamopt", "--help"]
