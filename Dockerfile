# The binary, the libraries that it loads and the public authorities. There is no shell and no package manager.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock askama.toml build.rs ./
COPY migrations migrations
COPY proto proto
COPY src src
# Cargo.toml names targets in these, and won't load without them.
COPY benches benches
COPY examples examples
COPY tests/it tests/it
COPY tests/faults tests/faults
RUN cargo build --release --locked \
    && install -D --strip target/release/finalgate /image/finalgate \
    && ldd /image/finalgate | grep -o '/[^ ]*' | xargs -I FILE install -D FILE /imageFILE \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV FINALGATE_LISTEN=0.0.0.0:7420 FINALGATE_METRICS=0.0.0.0:7421
EXPOSE 7420 7421
ENTRYPOINT ["/finalgate"]
CMD ["serve"]
