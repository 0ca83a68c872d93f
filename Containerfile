# imglint, with the programs that log in to ECR and Artifact Registry by workload identity.
#   podman build --tag REGISTRY/tools/imglint:0.1.0 .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM docker.io/library/golang:1-bookworm AS logins
ENV CGO_ENABLED=0 GOBIN=/out/bin
RUN go install github.com/awslabs/amazon-ecr-credential-helper/ecr-login/cli/docker-credential-ecr-login@latest \
 && go install github.com/GoogleCloudPlatform/docker-credential-gcr/v2@latest

# It has a shell, which CI jobs and the scan's manifests need.
FROM docker.io/library/debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=logins /out/bin/ /usr/local/bin/
COPY --from=build /out/bin/imglint /usr/local/bin/
ENV HOME=/tmp AWS_ECR_DISABLE_CACHE=true
USER 65532:65532
ENTRYPOINT ["imglint"]
