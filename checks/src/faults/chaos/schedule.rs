//! The faults of a run, as a pure function of its seed and duration.

use std::time::Duration;

use localdb_rig::{A1, A2, Behaviour, Service};
use rand::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

/// Unlike `StdRng`, it gives the same numbers on every platform and in every release.
pub type Dice = Xoshiro256PlusPlus;

/// Part of the name of every alarm that the first client sends.
const FIRST_CLIENT: &str = "client-0";
const DAY_SECONDS: i64 = 24 * 60 * 60;
/// What healing and recovery are expected to take. The run waits for as long as they do take.
const RECOVERY_ALLOWANCE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Historian(Behaviour),
    HistorianLinks(LinkFault),
    CentralLinks(LinkFault),
    StopCentral,
    /// On the link from this node to its peer.
    PairLink(Service, LinkFault),
    Skew {
        node: Service,
        seconds: i64,
    },
    FillDisk {
        node: Service,
        leave_bytes: u64,
    },
    BreakIo(Service),
    Stop(Service),
    Kill(Service),
    Pause(Service),
    /// Killed and started again at once, so that they boot into the episode's other faults.
    Restart(Vec<Service>),
    Replace(Service, Replacement),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkFault {
    Reset,
    BlackHole,
    OneWay,
    DelayMs(u64),
    BytesPerSecond(u64),
    CutAfterBytes(u64),
}

/// What takes the place of a node's data folder.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Replacement {
    Wipe,
    Restore,
    Clone,
}

impl Fault {
    /// Whether it can lose an acknowledgement or leave two nodes sending. No other fault excuses a duplicate.
    pub fn may_repeat_alarms(&self) -> bool {
        match self {
            Self::Historian(behaviour) => {
                matches!(behaviour, Behaviour::AcceptThenHangUp | Behaviour::Slow(_))
            }
            Self::CentralLinks(_) | Self::StopCentral | Self::Skew { .. } => false,
            Self::PairLink(_, LinkFault::DelayMs(_)) => false,
            _ => true,
        }
    }

    /// Whether, for as long as it lasts, a node may not get the historian's answers or be able to store them.
    pub fn keeps_losing_acknowledgements(&self) -> bool {
        matches!(self, Self::HistorianLinks(_) | Self::FillDisk { .. } | Self::BreakIo(_))
    }
}

/// Faults that pile up one after another and are healed together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    /// Undisturbed traffic before the first fault.
    pub calm: Duration,
    /// Each fault, and how long traffic then runs before the next step.
    pub faults: Vec<(Fault, Duration)>,
}

impl Episode {
    fn length(&self) -> Duration {
        self.calm + self.faults.iter().map(|(_, hold)| *hold).sum::<Duration>() + RECOVERY_ALLOWANCE
    }
}

/// An episode takes at most one fault from each deck, in this order, so that every fault finds what it
/// acts on still running.
const DECKS: [fn(&mut Dice) -> Vec<Fault>; 4] = [surroundings, pair_link, machine, process];

pub fn episodes(seed: u64, duration: Duration) -> Vec<Episode> {
    let mut dice = Dice::seed_from_u64(seed);
    let mut hands: [Vec<Fault>; DECKS.len()] = Default::default();
    let (mut episodes, mut length) = (Vec::new(), Duration::ZERO);
    while length < duration {
        let mut faults = Vec::new();
        for ((hand, deck), chance) in hands.iter_mut().zip(DECKS).zip([0.5, 0.6, 0.5, 0.8]) {
            if !dice.random_bool(chance) {
                continue;
            }
            // No fault comes again before the rest of its deck has had a turn.
            if hand.is_empty() {
                *hand = deck(&mut dice);
                hand.shuffle(&mut dice);
            }
            faults
                .extend(hand.pop().map(|fault| (fault, Duration::from_millis(dice.random_range(200..1000)))));
        }
        let Some((_, last_hold)) = faults.last_mut() else { continue };
        // On either side of the five seconds after which a node takes over.
        *last_hold = Duration::from_millis(dice.random_range(500..7000));
        let episode = Episode { calm: Duration::from_millis(dice.random_range(500..2000)), faults };
        length += episode.length();
        episodes.push(episode);
    }
    episodes
}

fn surroundings(_: &mut Dice) -> Vec<Fault> {
    let behaviours = [
        Behaviour::Down,
        Behaviour::Slow(Duration::from_secs(1)),
        Behaviour::RefuseKey,
        Behaviour::Reject { containing: FIRST_CLIENT.into() },
        Behaviour::Retry { containing: FIRST_CLIENT.into() },
        Behaviour::Fail { http_status: 503, grpc_code: 14 },
        Behaviour::AnswerShort,
        Behaviour::AcceptThenHangUp,
        Behaviour::AcceptThenHang { events: 0 },
    ];
    let others = [
        Fault::HistorianLinks(LinkFault::BlackHole),
        Fault::HistorianLinks(LinkFault::CutAfterBytes(4 << 10)),
        Fault::CentralLinks(LinkFault::BlackHole),
        Fault::CentralLinks(LinkFault::Reset),
        Fault::StopCentral,
    ];
    behaviours.map(Fault::Historian).into_iter().chain(others).collect()
}

fn pair_link(dice: &mut Dice) -> Vec<Fault> {
    let faults = [
        LinkFault::Reset,
        LinkFault::BlackHole,
        LinkFault::OneWay,
        LinkFault::DelayMs(dice.random_range(20..300)),
        LinkFault::BytesPerSecond(dice.random_range(8 << 10..64 << 10)),
        LinkFault::CutAfterBytes(dice.random_range(8 << 10..64 << 10)),
    ];
    faults.map(|fault| Fault::PairLink(node(dice), fault)).into()
}

fn machine(dice: &mut Dice) -> Vec<Fault> {
    vec![
        Fault::Skew { node: node(dice), seconds: dice.random_range(60..400 * DAY_SECONDS) },
        Fault::Skew { node: node(dice), seconds: -dice.random_range(60..400 * DAY_SECONDS) },
        Fault::FillDisk { node: node(dice), leave_bytes: 0 },
        Fault::FillDisk { node: node(dice), leave_bytes: dice.random_range(0..1 << 20) },
        Fault::BreakIo(node(dice)),
    ]
}

fn process(dice: &mut Dice) -> Vec<Fault> {
    vec![
        Fault::Stop(node(dice)),
        Fault::Kill(node(dice)),
        Fault::Pause(node(dice)),
        Fault::Restart(vec![node(dice)]),
        Fault::Restart(vec![A1, A2]),
        Fault::Replace(node(dice), Replacement::Wipe),
        Fault::Replace(node(dice), Replacement::Restore),
        Fault::Replace(node(dice), Replacement::Clone),
    ]
}

fn node(dice: &mut Dice) -> Service {
    if dice.random() { A1 } else { A2 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn the_seed_fixes_the_schedule_and_a_longer_run_only_adds_to_it() {
        assert!(episodes(7, 2 * MINUTE).starts_with(&episodes(7, MINUTE)));
        assert_ne!(episodes(7, MINUTE), episodes(8, MINUTE));
    }

    #[test]
    fn a_schedule_fills_its_duration_and_no_more_than_one_episode_beyond() {
        let lengths: Vec<_> = episodes(7, MINUTE).iter().map(Episode::length).collect();
        assert!(lengths.iter().sum::<Duration>() >= MINUTE);
        assert!(lengths[..lengths.len() - 1].iter().sum::<Duration>() < MINUTE);
    }

    #[test]
    fn a_long_run_has_every_fault() {
        let schedule = format!("{:?}", episodes(7, 10 * MINUTE));
        let faults = "Stop( Kill Pause Restart Wipe Restore Clone Reset BlackHole OneWay DelayMs BytesPerSecond \
            CutAfterBytes Skew FillDisk BreakIo StopCentral Down Reject AcceptThenHangUp";
        for fault in faults.split(' ') {
            assert!(schedule.contains(fault), "{fault}");
        }
    }
}
