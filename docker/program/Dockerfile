# One program and the libraries that it was linked against, so it runs whatever the host's glibc is.
# There is no shell. `localdb-rig images` assembles root/ from what ldd lists.
FROM scratch
COPY root/ /
ENV PATH=/bin LD_LIBRARY_PATH=/lib
