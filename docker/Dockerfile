# Run docker/build, which makes this file's context.
FROM scratch
COPY root/ /
COPY --chown=65532:65532 state/ /var/lib/iris
ENV STATE_DIRECTORY=/var/lib/iris
# Commands look for iris.toml here, so `docker exec NAME /iris status` needs no flags.
WORKDIR /etc/iris
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/iris"]
CMD ["run", "--config", "/etc/iris/iris.toml"]
