# From the repository's root: docker build --file deploy/Dockerfile --tag chancery .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release --package chancery && cp target/release/chancery /chancery \
    && scripts/notices >/THIRD-PARTY-NOTICES

FROM debian:bookworm-slim
COPY --from=build /chancery /usr/local/bin/chancery
COPY --from=build /THIRD-PARTY-NOTICES /usr/share/doc/chancery/
COPY LICENSE /usr/share/doc/chancery/copyright
# A new named volume takes this folder's owner.
RUN install --directory --owner=65532 --group=65532 --mode=700 /var/lib/chancery
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 18000 18080 18100
ENTRYPOINT ["chancery"]
CMD ["--help"]
