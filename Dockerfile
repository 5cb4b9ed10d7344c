# Two images: `--target server` and `--target operator`.
# `--build-context binaries=DIR` takes static binaries from DIR and skips the Rust stage.
ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY server server
COPY operator operator
# The plugin is in no image, but cargo reads every member of the workspace.
COPY plugin plugin
# `operator-quick` builds sooner, and is meant only for tests.
ARG OPERATOR_PROFILE=operator
RUN cargo rustc --locked --profile "$OPERATOR_PROFILE" --package zabra-operator --bin zabra-operator \
        -- -C target-feature=+crt-static \
    && cargo rustc --locked --release --package zabra --bin zabra -- -C target-feature=+crt-static \
    && mv target/release/zabra "target/$OPERATOR_PROFILE/zabra-operator" / \
    && rm -r target

FROM scratch AS binaries
COPY --from=build /zabra /zabra-operator /

FROM scratch AS operator
COPY --from=binaries /zabra-operator /zabra-operator
USER 65532:65532
ENTRYPOINT ["/zabra-operator"]

FROM scratch AS server
COPY --from=binaries /zabra /zabra
# For `kubectl exec POD -- zabra ...`.
ENV PATH=/
USER 65532:65532
EXPOSE 2181 2888 3888 8080
ENTRYPOINT ["/zabra"]
CMD ["serve", "/etc/zabra/zoo.cfg"]
