# BUILD_IMAGE needs Rust 1.95, a C compiler and CA certificates. RUN_IMAGE needs a glibc at least as new,
# and /bin/sh if hooks are to run commands.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUN_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /build
COPY . .
RUN cargo build --release --locked

FROM ${RUN_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/target/release/sluicegate /usr/local/bin/sluicegate
USER 65532:65532
EXPOSE 4650
ENTRYPOINT ["/usr/local/bin/sluicegate"]
CMD ["supervise"]
