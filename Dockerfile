# scripts/image builds the same image with no Docker engine. Change the two together.
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN make binary

FROM scratch
# For a Redis whose certificate comes from a public CA.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/tenure /source/target/release/tenure-agent /source/LICENSE /
USER 65532:65532
ENTRYPOINT ["/tenure"]
