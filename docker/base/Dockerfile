# Debian with the rig's tools. bootstrap.sh makes the same image where no registry answers.
FROM debian:bookworm-slim
COPY packages /tmp/packages
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive xargs apt-get install --yes --no-install-recommends < /tmp/packages \
 && rm -rf /var/lib/apt/lists/* /tmp/packages
