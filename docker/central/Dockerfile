# Central SQL, initialised at build time so that a container accepts connections at once.
ARG BASE
FROM $BASE
ENV PATH=/usr/lib/postgresql/15/bin:/usr/bin:/bin PGDATA=/var/lib/postgresql/central
COPY schema.sql initialise.sh /central/
USER postgres
RUN sh /central/initialise.sh
STOPSIGNAL SIGINT
CMD ["postgres"]
