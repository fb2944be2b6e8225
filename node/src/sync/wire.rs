//! Turns messages into their protobuf form and back.

use std::time::Duration;

use super::message::{Hello, Message, Notice, Pull, Resume};
use super::proto::{self, Envelope, envelope::Body};
use crate::engine::{
    Affinity, Column, Epoch, Request, RoundHeader, Schema, Stamp, TableDigest, TableSchema, Vector,
};

#[derive(Debug, thiserror::Error)]
#[error("the peer sent a malformed message: {0}")]
pub struct Malformed(pub &'static str);

/// One direction of one call. Each vector travels as its difference from the one before, so messages must
/// pass through here in the order in which they are on the wire.
#[derive(Default)]
pub struct Codec {
    previous: Vector,
}

impl Codec {
    pub fn encode(&mut self, message: Message) -> Envelope {
        let body = match message {
            Message::Hello(hello) => Body::Hello(proto::Hello {
                protocol_version: hello.protocol_version,
                cluster_id: hello.cluster_id,
                node_name: hello.node_name,
                epoch: hello.epoch.0,
                wall_clock_micros: hello.wall_clock_micros,
                schema: Some(encode_schema(hello.schema)),
                request: Some(self.encode_request(hello.request)),
                beat_micros: u64::try_from(hello.beat.as_micros()).unwrap_or(u64::MAX),
            }),
            Message::Goodbye(goodbye) => Body::Goodbye(goodbye),
            Message::Heartbeat(heartbeat) => Body::Heartbeat(heartbeat),
            Message::Schema(schema) => Body::Schema(encode_schema(schema)),
            Message::Announcement(Notice { topic, payload, seen }) => {
                Body::Announcement(proto::Announcement {
                    topic,
                    payload,
                    seen: Some(self.encode_vector(seen)),
                })
            }
            Message::Pull(Pull { request, resume }) => Body::Pull(proto::Pull {
                request: Some(self.encode_request(request)),
                resume_round: resume.map_or(0, |resume| resume.round),
                resume_offset: resume.map_or(0, |resume| resume.offset),
            }),
            Message::RoundHeader { header, offset } => Body::RoundHeader(proto::RoundHeader {
                id: header.id,
                sender: header.sender.0,
                receiver: header.receiver.0,
                schema_digest: header.schema.to_vec().into(),
                base: header.base.map(|base| self.encode_vector(base)),
                seen: Some(self.encode_vector(header.seen)),
                entries: header.entries,
                bytes: header.bytes,
                checksum: header.checksum,
                offset,
            }),
            Message::Frame(bytes) => Body::Frame(bytes),
            Message::SendFullRound => Body::SendFullRound(proto::Signal {}),
            Message::AuditQuestion { id, seen } => {
                Body::AuditQuestion(proto::AuditQuestion { id, seen: Some(self.encode_vector(seen)) })
            }
            Message::AuditAnswer { id, digest } => Body::AuditAnswer(proto::AuditAnswer {
                id,
                comparable: digest.is_some(),
                tables: digest.into_iter().flatten().map(encode_digest).collect(),
            }),
            Message::AuditVerdict { diverged_tables } => {
                Body::AuditVerdict(proto::AuditVerdict { diverged_tables })
            }
            Message::AuditNow => Body::AuditNow(proto::Signal {}),
            Message::Probe(probe) => Body::Probe(probe),
            Message::Unseen(unseen) => Body::Unseen(unseen),
            Message::Unknown => return Envelope { body: None },
        };
        Envelope { body: Some(body) }
    }

    pub fn decode(&mut self, envelope: Envelope) -> Result<Message, Malformed> {
        let Some(body) = envelope.body else { return Ok(Message::Unknown) };
        Ok(match body {
            Body::Hello(hello) => Message::Hello(Hello {
                protocol_version: hello.protocol_version,
                cluster_id: hello.cluster_id,
                node_name: hello.node_name,
                epoch: Epoch(hello.epoch),
                wall_clock_micros: hello.wall_clock_micros,
                // A hello of another version may lack these, and must get as far as the check of versions.
                schema: decode_schema(hello.schema.unwrap_or_default())?,
                request: hello.request.map(|it| self.decode_request(it)).transpose()?.unwrap_or_default(),
                beat: Duration::from_micros(hello.beat_micros),
            }),
            Body::Goodbye(goodbye) => Message::Goodbye(goodbye),
            Body::Heartbeat(heartbeat) => Message::Heartbeat(heartbeat),
            Body::Schema(schema) => Message::Schema(decode_schema(schema)?),
            Body::Announcement(proto::Announcement { topic, payload, seen }) => {
                Message::Announcement(Notice { topic, payload, seen: self.decode_vector(seen)? })
            }
            Body::Pull(proto::Pull { request, resume_round: round, resume_offset: offset }) => {
                Message::Pull(Pull {
                    request: self.decode_request(request.unwrap_or_default())?,
                    resume: (round != 0).then_some(Resume { round, offset }),
                })
            }
            Body::RoundHeader(header) => Message::RoundHeader {
                offset: header.offset,
                header: RoundHeader {
                    id: header.id,
                    sender: Epoch(header.sender),
                    receiver: Epoch(header.receiver),
                    schema: decode_hash(&header.schema_digest)?,
                    base: header.base.map(|base| self.decode_vector(Some(base))).transpose()?,
                    seen: self.decode_vector(header.seen)?,
                    entries: header.entries,
                    bytes: header.bytes,
                    checksum: header.checksum,
                },
            },
            Body::Frame(bytes) => Message::Frame(bytes),
            Body::SendFullRound(_) => Message::SendFullRound,
            Body::AuditQuestion(proto::AuditQuestion { id, seen }) => {
                Message::AuditQuestion { id, seen: self.decode_vector(seen)? }
            }
            Body::AuditAnswer(proto::AuditAnswer { id, comparable, tables }) => {
                let digest = tables.into_iter().map(decode_digest).collect::<Result<_, _>>()?;
                Message::AuditAnswer { id, digest: comparable.then_some(digest) }
            }
            Body::AuditVerdict(proto::AuditVerdict { diverged_tables }) => {
                Message::AuditVerdict { diverged_tables }
            }
            Body::Probe(probe) => Message::Probe(probe),
            Body::Unseen(unseen) => Message::Unseen(unseen),
            Body::AuditNow(_) => Message::AuditNow,
        })
    }

    fn encode_vector(&mut self, vector: Vector) -> proto::Vector {
        let changes = vector.changes_since(&self.previous).map(encode_stamp).collect();
        self.previous = vector;
        proto::Vector { changes }
    }

    fn decode_vector(&mut self, vector: Option<proto::Vector>) -> Result<Vector, Malformed> {
        let changes = vector.ok_or(Malformed("a vector is missing"))?.changes;
        if !changes.is_empty() {
            self.previous = self.previous.with_changes(changes.into_iter().map(decode_stamp));
        }
        Ok(self.previous.clone())
    }

    fn encode_request(&mut self, request: Request) -> proto::Request {
        proto::Request {
            seen: Some(self.encode_vector(request.seen)),
            witness: request.witness.map(encode_stamp),
        }
    }

    fn decode_request(&mut self, request: proto::Request) -> Result<Request, Malformed> {
        Ok(Request { seen: self.decode_vector(request.seen)?, witness: request.witness.map(decode_stamp) })
    }
}

fn encode_stamp(stamp: Stamp) -> proto::Stamp {
    proto::Stamp { hlc: stamp.hlc, epoch: stamp.epoch.0 }
}

fn decode_stamp(stamp: proto::Stamp) -> Stamp {
    Stamp { hlc: stamp.hlc, epoch: Epoch(stamp.epoch) }
}

fn encode_schema(schema: Schema) -> proto::Schema {
    let column = |Column { name, affinity }| proto::schema::Column { name, affinity: affinity as u32 };
    let table = |TableSchema { name, key, columns }| proto::schema::Table {
        name,
        key,
        columns: columns.into_iter().map(column).collect(),
    };
    proto::Schema { tables: schema.tables.into_iter().map(table).collect() }
}

fn decode_schema(schema: proto::Schema) -> Result<Schema, Malformed> {
    let column = |proto::schema::Column { name, affinity }| {
        let known = [Affinity::Numeric, Affinity::Real, Affinity::Text, Affinity::Blob];
        let affinity = known.into_iter().find(|&known| known as u32 == affinity);
        Ok(Column { name, affinity: affinity.ok_or(Malformed("a column has no known affinity"))? })
    };
    let table = |proto::schema::Table { name, key, columns }| {
        Ok(TableSchema { name, key, columns: columns.into_iter().map(column).collect::<Result<_, _>>()? })
    };
    Ok(Schema { tables: schema.tables.into_iter().map(table).collect::<Result<_, _>>()? })
}

fn encode_digest(digest: TableDigest) -> proto::audit_answer::Table {
    proto::audit_answer::Table {
        name: digest.table,
        rows: digest.rows,
        sha256: digest.sha256.to_vec().into(),
    }
}

fn decode_digest(digest: proto::audit_answer::Table) -> Result<TableDigest, Malformed> {
    Ok(TableDigest { sha256: decode_hash(&digest.sha256)?, table: digest.name, rows: digest.rows })
}

fn decode_hash(bytes: &[u8]) -> Result<[u8; 32], Malformed> {
    bytes.try_into().map_err(|_| Malformed("a digest is not 32 bytes long"))
}

#[cfg(test)]
mod tests {
    use prost::Message as _;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn conversation() -> Vec<Message> {
        let vector = |hlc| (1..4).map(|epoch| Stamp { hlc, epoch: Epoch(epoch) }).collect::<Vector>();
        let columns = vec![Column { name: "tag".into(), affinity: Affinity::Text }];
        let table = TableSchema { name: "tags".into(), key: vec!["tag".into()], columns };
        let schema = Schema { tables: vec![table] };
        let header = RoundHeader {
            id: 1,
            sender: Epoch(1),
            receiver: Epoch(2),
            schema: schema.digest(),
            base: Some(vector(5)),
            seen: vector(9),
            entries: 1,
            bytes: 3,
            checksum: 7,
        };
        let digest = TableDigest { table: "tags".into(), rows: 1, sha256: [7; 32] };
        vec![
            Message::Schema(schema),
            Message::Pull(Pull { request: Request { seen: vector(7), witness: None }, resume: None }),
            Message::RoundHeader { header, offset: 0 },
            Message::Frame("row".into()),
            Message::AuditQuestion { id: 1, seen: Vector::default() },
            Message::AuditAnswer { id: 1, digest: Some(vec![digest]) },
        ]
    }

    fn decode(codec: &mut Codec, bytes: &[u8]) -> anyhow::Result<Message> {
        Ok(codec.decode(Envelope::decode(bytes)?)?)
    }

    #[test]
    fn a_garbled_envelope_is_an_error_or_a_message_that_can_be_sent_again() {
        let (mut dice, mut errors) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..2000 {
            let (mut sender, mut receiver) = (Codec::default(), Codec::default());
            for message in conversation() {
                let mut bytes = sender.encode(message.clone()).encode_to_vec();
                let mut misled = Codec { previous: receiver.previous.clone() };
                assert_eq!(decode(&mut receiver, &bytes).unwrap(), message);

                let place = dice.random_range(0..bytes.len());
                bytes[place] = dice.random();
                match decode(&mut misled, &bytes) {
                    Ok(read) => {
                        let again = Codec::default().encode(read.clone());
                        assert_eq!(Codec::default().decode(again).unwrap(), read);
                    }
                    Err(_) => errors += 1,
                }
            }
        }
        assert!(errors > 1000, "only {errors} were refused");
    }
}
