//! A trace is steps such as `A put xy, B pull`: a node, a verb and perhaps an argument.

use std::fmt;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const STEPS: usize = 40;
pub const NODE_NAMES: [&str; 2] = ["A", "B"];

/// Faults come in groups, of which a trace has only a few, so that none drowns out the others.
const FAULTS: [&[&str]; 11] = [
    &["crash", "restart"],
    &["tidy"],
    &["audit"],
    &["flood"],
    &["prune"],
    &["prune", "tidy"],
    &["skew"],
    &["abort"],
    &["widen"],
    &["drip", "redial"],
    &["refuse", "refuse", "allow", "retry"],
];
/// After one of these a node may know less than it did, which relaxes one promise.
const LOSSES: [&[&str]; 4] = [&["backup", "restore"], &["wipe"], &["clone"], &["forget"]];

// Orderings that chance all but never finds. Some random traces are one of these with other steps in between.
pub const OLDER_WRITE_IN_FLIGHT: &str =
    "A put x, B put x, A del x, A hop, A hop, B pull, B pull, A prune, A hop";
pub const PRUNED_KEY_IN_DELTA: &str =
    "A put x, B pull, B backup 1, A del x, A tidy, B pull, B pull, B restore 1, A prune, B pull";
pub const FORGOTTEN_TOMBSTONE: &str =
    "B put x, B backup 1, A put x, B pull, B backup 2, A del x, A forget, B restore 1, A pull, B restore 2";

#[derive(Clone)]
pub struct Trace(pub Vec<Step>);

#[derive(Clone)]
pub struct Step {
    pub node: usize,
    pub verb: String,
    pub argument: String,
}

impl Trace {
    pub fn parse(text: &str) -> Self {
        let step = |text: &str| {
            let mut words = text.split_whitespace().map(str::to_owned);
            let mut next = || words.next().unwrap_or_default();
            let name = next();
            let node = NODE_NAMES.iter().position(|known| *known == name).expect("a step starts with A or B");
            Step { node, verb: next(), argument: next() }
        };
        Self(text.split(',').map(step).collect())
    }

    pub fn random(seed: u64) -> Self {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut bag = Vec::new();
        for (verb, weights) in [("put", [1, 4, 10]), ("del", [1, 4, 10]), ("mix", [0, 2, 6])] {
            bag.extend(vec![verb; pick(random, &weights)]);
        }
        bag.extend(vec!["pull"; pick(random, &[1, 4, 12])]);
        bag.extend(vec!["hop"; pick(random, &[4, 24])]);
        let (faults, losses) = (pick(random, &[1, 2, 3, 6]), pick(random, &[0, 0, 1, 2, 3]));
        for (groups, count) in [(&FAULTS[..], faults), (&LOSSES, losses)] {
            for _ in 0..count {
                bag.extend(pick(random, groups).repeat(pick(random, &[1, 3, 5])));
            }
        }
        if random.random_ratio(1, 500) {
            bag.push("big");
        }

        let keys = pick(random, &["x", "xy", "xz", "xyz"]).as_bytes();
        let (mut trace, steps) = match random.random_ratio(1, 6) {
            true => {
                let rare = pick(random, &[OLDER_WRITE_IN_FLIGHT, PRUNED_KEY_IN_DELTA, FORGOTTEN_TOMBSTONE]);
                (Self::parse(rare), random.random_range(1..10))
            }
            false => (Self(Vec::new()), STEPS),
        };
        for _ in 0..steps {
            let (node, verb) = (random.random_range(0..2), pick(random, &bag));
            let step = Step { node, verb: verb.into(), argument: argument(random, verb, keys) };
            trace.0.insert(random.random_range(0..=trace.0.len()), step);
        }
        trace
    }

    /// Leaves out steps for as long as the rest still fails.
    pub fn shrink(mut self, fails: impl Fn(&Self) -> bool) -> Self {
        loop {
            let length = self.0.len();
            for index in (0..length).rev() {
                let mut shorter = self.clone();
                shorter.0.remove(index);
                if fails(&shorter) {
                    self = shorter;
                }
            }
            if self.0.len() == length {
                return self;
            }
        }
    }
}

fn argument(random: &mut StdRng, verb: &str, keys: &[u8]) -> String {
    let choices: &[&str] = match verb {
        "put" | "del" | "mix" | "abort" => {
            let count = pick(random, if verb == "mix" { &[2, 3, 4] } else { &[1, 1, 3] });
            let key = |_| match char::from(pick(random, keys)) {
                key if verb == "mix" && random.random_bool(0.5) => key.to_ascii_uppercase(),
                key => key,
            };
            return (0..count).map(key).collect();
        }
        "skew" => &["0", "-30", "30", "36500"],
        "backup" | "restore" => &["1", "2"],
        "flood" => &["8", "30"],
        "drip" => &["1", "7", "45", "40000"],
        "refuse" => &["abort", "rollback", "ignore"],
        _ => &[""],
    };
    pick(random, choices).to_owned()
}

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(format!("{} {} {}", NODE_NAMES[self.node], self.verb, self.argument).trim_end())
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.iter().map(Step::to_string).collect::<Vec<_>>().join(", "))
    }
}
