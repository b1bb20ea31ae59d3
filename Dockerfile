FROM python:3.13-slim AS build
RUN python -m venv /opt/seawall
COPY requirements.txt /source/
RUN /opt/seawall/bin/pip install --no-cache-dir --requirement /source/requirements.txt
COPY . /source
RUN /opt/seawall/bin/pip install --no-cache-dir --no-deps /source

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --create-home seawall
COPY --from=build /opt/seawall /opt/seawall
ENV PATH=/opt/seawall/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    SEAWALL_DATA_DIR=/home/seawall/data
# seawall.toml and your own apps go here. Nothing writes to it.
WORKDIR /site
USER 10001
EXPOSE 8000
CMD ["uvicorn", "project.asgi:application", "--host", "0.0.0.0", "--port", "8000", "--http", "inbound.uvicorn:Protocol"]
