# From the root of the repository: docker build -f examples/kubeadm/Dockerfile -t example.com/kubefault:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
COPY faults faults
# Cargo.toml names these.
COPY benches benches
COPY examples/from_rust.rs examples/
COPY tests/slow/main.rs tests/slow/
RUN cargo install --locked --profile dist --path . --root /usr/local

FROM debian:bookworm-slim
COPY --from=build /usr/local/bin/kubefault /usr/local/bin/
USER 65534
ENTRYPOINT ["kubefault"]
