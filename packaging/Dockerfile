# From the root of the repository: docker build -f packaging/Dockerfile -t example.com/kubefault:0.1.0 .
# With `--build-context binary=FOLDER`, it takes the kubefault in that folder and compiles nothing.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --profile dist

FROM scratch AS binary
COPY --from=build /source/target/dist/kubefault /

FROM debian:bookworm-slim
COPY --from=binary /kubefault /usr/local/bin/
USER 65534
ENTRYPOINT ["kubefault"]
