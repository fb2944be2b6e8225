//! Two nodes, the messages between them, and what each verb of a trace does to them.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};

use anyhow::{Context, Result, anyhow, bail, ensure};
use localdb_engine::{self, Extent, IncomingRound, Link, Outcome, Request, Round, Stamp};

use super::application::{self, TEMPLATE, View, WIDEN};
use super::oracle::{Knowledge, Oracle, Transaction};
use super::trace::{NODE_NAMES, Step, Trace};
use crate::node::{DAY_MICROS, Image, Node, START_MICROS, scratch_folder};

const MAX_OPLOG_ENTRIES: u64 = 28;
/// More than a round keeps in memory.
const BIG_ROW_BYTES: i64 = 4_300_000;
const ROWS_PER_FRAME: usize = 2;

pub struct World {
    nodes: [Member; 2],
    oracle: Oracle,
    backups: BTreeMap<String, (Image, Knowledge)>,
    now_micros: i64,
    /// Whether the two have greeted each other since either was opened.
    connected: bool,
    oplog_overflowed: bool,
    full_rounds: u64,
}

struct Member {
    db: Node,
    known: Knowledge,
    skew_micros: i64,
    /// How far this node's own pull has come.
    pull: Pull,
}

#[derive(Default)]
enum Pull {
    #[default]
    Idle,
    Asked(Request),
    Served(Box<Transfer>),
}

struct Transfer {
    round: Round,
    incoming: IncomingRound,
    sender_knew: Knowledge,
}

/// How a trace ended, in terms that do not depend on the epochs drawn.
#[derive(Debug, PartialEq, Eq)]
pub struct Ending {
    view: View,
    full_rounds: u64,
}

impl World {
    /// Plays the trace and lets the pair settle. The error names the promise that was broken.
    pub fn play(trace: &Trace) -> Result<Ending, String> {
        let played = panic::catch_unwind(AssertUnwindSafe(|| {
            let mut world = Self::new();
            for step in &trace.0 {
                world.step(step).with_context(|| format!("at `{step}`"))?;
            }
            world.settle().context("while settling")
        }));
        played.unwrap_or_else(|_| Err(anyhow!("panicked"))).map_err(|fault| format!("fault {fault:#}"))
    }

    fn new() -> Self {
        let member = |name| Member {
            db: Node::open(scratch_folder(), name, &TEMPLATE, |it| it.max_oplog_entries = MAX_OPLOG_ENTRIES),
            known: Knowledge::new(),
            skew_micros: 0,
            pull: Pull::Idle,
        };
        Self {
            nodes: NODE_NAMES.map(member),
            oracle: Oracle::default(),
            backups: BTreeMap::new(),
            now_micros: START_MICROS,
            connected: false,
            oplog_overflowed: false,
            full_rounds: 0,
        }
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        let (me, argument) = (step.node, step.argument.as_str());
        self.pass_time(10);
        let node = &mut self.nodes[me];
        match step.verb.as_str() {
            "put" | "mix" => return self.write(me, argument, 0),
            "del" => return self.write(me, &argument.to_uppercase(), 0),
            "big" => return self.write(me, "z", BIG_ROW_BYTES),
            "flood" => return self.write(me, &"w".repeat(argument.parse()?), 0),
            "abort" => node.write_and_abort(argument)?,
            "widen" if application::is_widened(&node.db) => {}
            "widen" => node.db.execute_batch(WIDEN)?,
            "refuse" => application::refuse(&node.db, Some(argument))?,
            "allow" => application::refuse(&node.db, None)?,
            "retry" => drop(node.db.retry_parked()?),

            "hop" => return self.hop(me),
            "drip" => return self.drip(me, argument.parse()?),
            "pull" => return self.pull(me, Extent::Needed),
            "audit" => return self.audit(me),
            "redial" => self.disconnect(),

            "tidy" => node.db.maintain()?,
            "prune" => self.prune(me)?,
            "skew" => node.skew_micros = argument.parse::<i64>()? * DAY_MICROS,
            "restart" => self.restart(me, None),
            "crash" => self.restart(me, Some(&self.nodes[me].db.image())),
            "backup" => {
                drop(self.backups.insert(argument.into(), (node.db.backup_image(), node.known.clone())))
            }
            "restore" => {
                if let Some((image, known)) = self.backups.get(argument).cloned() {
                    self.replace(me, &image, known);
                }
            }
            "clone" => self.replace(me, &self.nodes[1 - me].db.image(), self.nodes[1 - me].known.clone()),
            "wipe" => self.replace(me, &TEMPLATE, Knowledge::new()),
            "forget" => self.prune_unpaired(me)?,
            unknown => panic!("there is no verb {unknown:?}"),
        }
        self.judge(me).map(drop)
    }

    /// Ends every fault, and requires the copies to become equal and stay quiet.
    fn settle(&mut self) -> Result<Ending> {
        let widened = self.nodes.iter().any(|node| application::is_widened(&node.db));
        for node in self.nodes.iter().filter(|node| widened && !application::is_widened(&node.db)) {
            node.db.execute_batch(WIDEN)?;
        }
        (0..2).try_for_each(|me| self.pull(me, Extent::Needed))?;
        if self.oracle.memory_was_lost {
            (0..2).try_for_each(|me| self.audit(me))?;
        }
        let full_rounds = self.full_rounds;
        (0..2).try_for_each(|me| self.pull(me, Extent::Needed))?;
        let level = (0..2).all(|me| self.link(me).is_level() && self.nodes[me].db.stats().backlog == 0);
        ensure!(level && self.full_rounds == full_rounds, "never settles");

        for node in self.nodes.iter().filter(|node| node.db.stats().parked_rows > 0) {
            application::refuse(&node.db, None)?;
            node.db.retry_parked()?;
        }
        let (view, peer_view) = (self.judge(0)?, self.judge(1)?);
        ensure!(view == peer_view && view.parked.is_empty(), "diverged: {view:?} and {peer_view:?}");
        Ok(Ending { view, full_rounds })
    }

    fn judge(&self, me: usize) -> Result<View> {
        let Member { db, known, .. } = &self.nodes[me];
        let view = application::view(db)?;
        self.oracle.judge(known, &db.seen(), &view).with_context(|| format!("on {}", NODE_NAMES[me]))?;
        Ok(view)
    }

    /// One transaction, in which a lower-case key is stored and an upper-case one deleted.
    fn write(&mut self, me: usize, keys: &str, padding_bytes: i64) -> Result<()> {
        let (node, number) = (&mut self.nodes[me], self.oracle.transactions.len());
        let (widened, before) = (application::is_widened(&node.db), node.db.stats());
        let mut changes = BTreeMap::new();
        let hlc = loop {
            let written = node.db.write(|tx| {
                let hlc = tx.prepare_cached("SELECT localdb_hlc()")?.query_one((), |row| row.get(0))?;
                // A tie would be broken by the epochs, which are random. An empty write moves the clock on.
                if self.oracle.with_hlc(hlc).is_some() {
                    return Ok::<_, localdb_engine::Error>(None);
                }
                for letter in keys.chars() {
                    let key = letter.to_ascii_lowercase();
                    if letter == key {
                        changes.insert(
                            key,
                            Some(application::put(tx, key, number as i64, widened, padding_bytes)?),
                        );
                    } else if application::delete(tx, key)? {
                        changes.insert(key, None);
                    }
                }
                Ok(Some(hlc))
            })?;
            if let Some(hlc) = written {
                break hlc;
            }
        };
        let logged = node.db.stats().entries_logged - before.entries_logged;
        self.oplog_overflowed |= before.oplog_entries + logged > MAX_OPLOG_ENTRIES;
        if !changes.is_empty() {
            let stamp = Stamp { hlc, epoch: node.db.epoch() };
            self.oracle.transactions.push(Transaction { stamp, changes, past: node.known.clone() });
            node.known.insert(number);
        }
        Ok(())
    }

    fn pass_time(&mut self, micros: i64) {
        self.now_micros += micros;
        self.nodes.iter().for_each(|node| node.db.set_clock(self.now_micros + node.skew_micros));
    }

    fn prune(&mut self, me: usize) -> Result<()> {
        self.nodes[me].db.maintain()?;
        self.pass_time(8 * DAY_MICROS);
        Ok(self.nodes[me].db.maintain()?)
    }

    fn prune_unpaired(&mut self, me: usize) -> Result<()> {
        self.oracle.memory_was_lost = true;
        self.nodes[me].db.options.paired = false;
        self.restart(me, None);
        self.prune(me)?;
        self.nodes[me].db.options.paired = true;
        self.restart(me, None);
        Ok(())
    }

    fn replace(&mut self, me: usize, image: &Image, known: Knowledge) {
        self.oracle.memory_was_lost = true;
        self.nodes[me].known = known;
        self.restart(me, Some(image));
    }

    /// Rounds under way are left to arrive, since it is for the engine to turn them down.
    fn restart(&mut self, me: usize, image: Option<&Image>) {
        match image {
            Some(image) => self.nodes[me].db.restart_on(image),
            None => self.nodes[me].db.restart(),
        }
        self.disconnect();
        // The peer learns of the new epoch a moment before it is greeted, and its upkeep can fall in between.
        self.link(1 - me);
    }

    fn link(&self, me: usize) -> Link {
        self.nodes[me].db.link_to(&self.nodes[1 - me].db)
    }

    fn disconnect(&mut self) {
        self.connected = false;
        for node in self.nodes.iter_mut().filter(|node| matches!(node.pull, Pull::Asked(_))) {
            node.pull = Pull::Idle;
        }
    }

    fn connect(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.connected, true) {
            (0..2).try_for_each(|me| self.link(me).greet(&self.nodes[1 - me].db.request()))?;
        }
        Ok(())
    }

    /// Moves this node's pull on by one message.
    fn hop(&mut self, me: usize) -> Result<()> {
        self.connect()?;
        self.nodes[me].pull = match std::mem::take(&mut self.nodes[me].pull) {
            Pull::Idle => Pull::Asked(self.link(me).request()),
            Pull::Asked(request) => {
                self.link(1 - me).hear(&request)?;
                match self.link(1 - me).has_news() {
                    true => Pull::Served(Box::new(self.serve(me, Extent::Needed)?)),
                    false => Pull::Asked(request),
                }
            }
            Pull::Served(transfer) => return self.apply(me, *transfer),
        };
        Ok(())
    }

    fn drip(&mut self, me: usize, bytes: usize) -> Result<()> {
        self.connect()?;
        match &mut self.nodes[me].pull {
            Pull::Served(transfer) => transfer.deliver(bytes),
            _ => self.hop(me),
        }
    }

    /// A whole round, in place of any under way.
    fn pull(&mut self, me: usize, extent: Extent) -> Result<()> {
        self.connect()?;
        self.nodes[me].pull = Pull::Idle;
        self.link(1 - me).hear(&self.link(me).request())?;
        let transfer = self.serve(me, extent)?;
        self.apply(me, transfer)
    }

    fn serve(&mut self, receiver: usize, extent: Extent) -> Result<Transfer> {
        let round = self.link(1 - receiver).serve(extent)?;
        if round.header().is_full() {
            ensure!(self.oracle.memory_was_lost || self.oplog_overflowed, "needless full round");
            self.full_rounds += 1;
        }
        let incoming = self.link(receiver).receive(round.header().clone());
        Ok(Transfer { round, incoming, sender_knew: self.nodes[1 - receiver].known.clone() })
    }

    fn apply(&mut self, me: usize, mut transfer: Transfer) -> Result<()> {
        transfer.deliver(usize::MAX)?;
        let (header, db) = (transfer.round.header(), &self.nodes[me].db);
        let is_current = (header.sender, header.receiver) == (self.link(me).peer(), db.epoch())
            && header.schema == db.schema_digest();
        match self.link(me).apply(&transfer.incoming.finish()?)? {
            Outcome::Applied { .. } => self.nodes[me].known.extend(transfer.sender_knew),
            refusal if is_current => bail!("a sound round was turned down as {refusal:?}"),
            _ => {}
        }
        self.judge(me).map(drop)
    }

    fn audit(&mut self, me: usize) -> Result<()> {
        let (mine, theirs) = (&self.nodes[me].db, &self.nodes[1 - me].db);
        if mine.seen() != theirs.seen() || mine.schema_digest() != theirs.schema_digest() {
            return Ok(());
        }
        if mine.digest() == theirs.digest() {
            return Ok(());
        }
        ensure!(self.judge(0)?.live != self.judge(1)?.live, "false alarm: equal copies have unequal digests");
        self.pull(me, Extent::Full)
    }
}

impl Member {
    fn write_and_abort(&self, keys: &str) -> Result<()> {
        let widened = application::is_widened(&self.db);
        let aborted = self.db.write(|tx| -> Result<()> {
            keys.chars().try_for_each(|key| application::put(tx, key, -1, widened, 0).map(drop))?;
            bail!("aborted")
        });
        aborted.or_else(|error| if error.to_string() == "aborted" { Ok(()) } else { Err(error) })
    }
}

impl Transfer {
    /// Resumes where the receiver stands, and stops after `bytes`, in the middle of a frame if need be.
    fn deliver(&mut self, mut bytes: usize) -> Result<()> {
        let mut frames = self.round.frames(self.incoming.received_bytes(), ROWS_PER_FRAME);
        while bytes > 0
            && let Some(frame) = frames.next().transpose()?
        {
            let taken = frame.len().min(bytes);
            self.incoming.append(&frame[..taken])?;
            bytes -= taken;
        }
        Ok(())
    }
}
