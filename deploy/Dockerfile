# From the repository's root: docker build -f deploy/Dockerfile -t backstop:0.1.0 .
FROM rust:1.95-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked --package backstop && cp target/release/backstop /backstop

FROM debian:bookworm-slim
# tini reaps the tesseract of a parser that was killed.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tini tesseract-ocr tesseract-ocr-eng tesseract-ocr-spa \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 700 -o 65532 -g 65532 /var/lib/backstop
COPY --from=build /backstop /usr/local/bin/backstop
USER 65532:65532
ENV BACKSTOP_LISTEN=0.0.0.0:7700 BACKSTOP_DATA_DIR=/var/lib/backstop
EXPOSE 7700
ENTRYPOINT ["tini", "--", "backstop"]
CMD ["up"]
