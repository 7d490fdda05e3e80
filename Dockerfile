# The profile-guided build makes a faster broker. With --build-arg BUILD=plain, building takes under half the time.
ARG BUILD=pgo

FROM rust:1.95-bookworm AS build-plain
WORKDIR /src
COPY . .
RUN cargo build --release --locked && mv target/release/freshq /freshq

FROM rust:1.95-bookworm AS build-pgo
# The profile comes from running a broker, which needs a database.
RUN apt-get update && apt-get install -y --no-install-recommends postgresql && rustup component add llvm-tools
WORKDIR /src
COPY . .
RUN scripts/pgo-build.sh && mv target/pgo/freshq /freshq

FROM build-${BUILD} AS build

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /freshq /usr/local/bin/freshq
USER 65534:65534
# Give it FRESHQ_DATABASE_URL, and FRESHQ_AUTH_SECRET or FRESHQ_ALLOW_UNAUTHENTICATED=true.
ENV FRESHQ_LISTEN=0.0.0.0:6632
EXPOSE 6632
ENTRYPOINT ["freshq"]
CMD ["serve"]
