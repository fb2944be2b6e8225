//! One connection through the gateway.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::wire::{Condition, Wire};
use crate::Service;

const READ_BYTES: usize = 32 * 1024;
/// Reads in flight in one direction, which bounds what a delayed link carries at once.
const QUEUED_READS: usize = 64;
const THROTTLE_STEPS_PER_SECOND: u64 = 20;
const DIAL_DEADLINE: Duration = Duration::from_secs(10);

/// The connection has to end with a reset.
struct Broken;

pub(super) struct Relay<'a> {
    wire: &'a Wire,
    dialler: Option<Service>,
    listener: Service,
    number: u64,
    /// The serial of an impairment, and the bytes carried under it.
    carried: Mutex<(u64, u64)>,
}

impl<'a> Relay<'a> {
    pub fn new(wire: &'a Wire, dialler: Option<Service>, listener: Service) -> Self {
        let mut stats = wire.stats.lock();
        stats.connections += 1;
        stats.open += 1;
        Self { wire, dialler, listener, number: stats.connections, carried: Mutex::default() }
    }

    pub async fn run(self, mut client: TcpStream, target: &str) {
        let mut server = None;
        let outcome = tokio::select! {
            biased;
            () = self.until(|link| link.impairment.reset || self.number <= link.reset_through) => {
                self.wire.bite();
                Err(Broken)
            }
            outcome = self.connect_and_carry(&mut client, &mut server, target) => outcome,
        };
        if outcome.is_err() {
            for socket in server.iter().chain([&client]) {
                // Fails only if the other end has gone already.
                let _ = socket.set_zero_linger();
            }
        }
        self.wire.stats.lock().open -= 1;
    }

    async fn connect_and_carry(
        &self,
        client: &mut TcpStream,
        server: &mut Option<TcpStream>,
        target: &str,
    ) -> Result<(), Broken> {
        if self.until_audible(self.dialler).await {
            // In a real partition, an attempt that the dialler gave up on would never have arrived.
            let ready = client.ready(Interest::READABLE | Interest::WRITABLE).await.map_err(|_| Broken)?;
            if ready.is_read_closed() {
                return Err(Broken);
            }
        }
        let Ok(Ok(socket)) = timeout(DIAL_DEADLINE, TcpStream::connect(target)).await else {
            self.until_audible(Some(self.listener)).await;
            return Err(Broken);
        };
        let server = server.insert(socket);
        client.set_nodelay(true).and(server.set_nodelay(true)).map_err(|_| Broken)?;

        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let outward = self.carry(self.dialler, from_client, to_server);
        let back = self.carry(Some(self.listener), from_server, to_client);
        tokio::try_join!(outward, back).map(drop)
    }

    /// One direction. Reading runs ahead of writing, so that delays overlap as they do on a long cable.
    async fn carry(
        &self,
        sender: Option<Service>,
        from: ReadHalf<'_>,
        to: WriteHalf<'_>,
    ) -> Result<(), Broken> {
        let (queue, queued) = mpsc::channel(QUEUED_READS);
        let writing = self.write_all(sender, queued, to);
        tokio::pin!(writing);
        tokio::select! {
            outcome = &mut writing => outcome,
            () = read_all(from, queue) => writing.await,
        }
    }

    async fn write_all(
        &self,
        sender: Option<Service>,
        mut queued: mpsc::Receiver<(Instant, Bytes)>,
        mut to: WriteHalf<'_>,
    ) -> Result<(), Broken> {
        while let Some((read_at, mut bytes)) = queued.recv().await {
            let Condition { impairment, serial, .. } = self.condition();
            if !impairment.delay.is_zero() {
                self.hold(impairment.delay.saturating_sub(read_at.elapsed()), serial).await;
            }
            while !bytes.is_empty() {
                self.until_audible(sender).await;
                let (piece, cut) = self.next_piece(&mut bytes).await;
                self.wire.passed(self.number, sender, &piece);
                if to.write_all(&piece).await.is_err() {
                    // The other direction tells the sender, unless it is silenced.
                    return Ok(());
                }
                if cut {
                    self.wire.bite();
                    return Err(Broken);
                }
            }
        }
        self.until_audible(sender).await;
        // Fails only if the other end has gone already.
        let _ = to.shutdown().await;
        Ok(())
    }

    /// As much as the rate limit and the cut allow, when they allow it, and whether the cut follows.
    async fn next_piece(&self, bytes: &mut Bytes) -> (Bytes, bool) {
        let Condition { impairment, serial, .. } = self.condition();
        let mut length = bytes.len() as u64;
        if let Some(rate) = impairment.bytes_per_second.map(|rate| rate.max(1)) {
            length = length.min(rate.div_ceil(THROTTLE_STEPS_PER_SECOND));
            self.hold(Duration::from_secs_f64(length as f64 / rate as f64), serial).await;
        }
        let mut carried = self.carried.lock();
        if carried.0 != serial {
            *carried = (serial, 0);
        }
        let until_cut = impairment.cut_after_bytes.map_or(u64::MAX, |limit| limit.saturating_sub(carried.1));
        length = length.min(until_cut);
        carried.1 += length;
        (bytes.split_to(length as usize), length == until_cut)
    }

    /// Ends early if the impairment is replaced.
    async fn hold(&self, duration: Duration, serial: u64) {
        self.wire.bite();
        tokio::select! {
            () = sleep(duration) => {}
            () = self.until(|link| link.serial != serial) => {}
        }
    }

    /// Returns whether it had to wait.
    async fn until_audible(&self, sender: Option<Service>) -> bool {
        let mut waited = false;
        loop {
            let Condition { impairment, serial, .. } = self.condition();
            if !sender.is_some_and(|sender| impairment.silence.contains(&sender)) {
                return waited;
            }
            waited = true;
            self.wire.bite();
            self.until(|link| link.serial != serial).await;
        }
    }

    async fn until(&self, holds: impl FnMut(&Condition) -> bool) {
        // The wire, which this borrows, keeps the channel open.
        let _ = self.wire.condition.subscribe().wait_for(holds).await;
    }

    fn condition(&self) -> Condition {
        self.wire.condition.borrow().clone()
    }
}

/// Ends at a close or a reset; either reaches the other end as a close.
async fn read_all(mut from: ReadHalf<'_>, queue: mpsc::Sender<(Instant, Bytes)>) {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(READ_BYTES);
        let open = matches!(from.read_buf(&mut buffer).await, Ok(1..));
        if !open || queue.send((Instant::now(), buffer.split().freeze())).await.is_err() {
            return;
        }
    }
}
