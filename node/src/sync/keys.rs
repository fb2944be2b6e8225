//! The shared key, and the second one that is accepted during a rotation.

use std::fmt;

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

const MIN_KEY_CHARACTERS: usize = 32;
const MAX_KEY_CHARACTERS: usize = 1024;

/// A key that is missing or unfit opens nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Keys {
    /// The first is the one presented. Empty if that one is unfit.
    accepted: Vec<String>,
    problem: Option<String>,
    is_unreadable: bool,
}

/// 256 random bits, as 64 characters.
pub fn generate_key() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

impl Keys {
    /// Space around a key is not part of it, and an empty `also_accept` is none.
    pub fn new(api_key: Option<&str>, also_accept: Option<&str>) -> Self {
        let first = ("api_key", api_key.unwrap_or_default().trim());
        let second =
            also_accept.map(str::trim).filter(|key| !key.is_empty()).map(|key| ("also_accept_api_key", key));
        let mut keys = Self { accepted: Vec::new(), problem: None, is_unreadable: false };
        for (setting, key) in [first].into_iter().chain(second) {
            if let Some(flaw) = flaw(key) {
                keys.problem =
                    Some(format!("local_db.{setting} {flaw}; `localdb-node keygen` makes a good one"));
                break;
            }
            keys.accepted.push(key.to_owned());
        }
        keys
    }

    /// For a key that is configured and could not be read, which a new key would not mend.
    pub(crate) fn unreadable(cause: &str) -> Self {
        Self { accepted: Vec::new(), problem: Some(cause.to_owned()), is_unreadable: true }
    }

    /// What to do about the [`problem`](Self::problem).
    pub(super) fn advice(&self) -> &'static str {
        match self.is_unreadable {
            true => {
                "give this node the key that its peer has; a variable takes a restart, a secret file does not"
            }
            false => "give both nodes the same key",
        }
    }

    /// What is wrong with either key. It never quotes one.
    pub fn problem(&self) -> Option<String> {
        self.problem.clone()
    }

    pub(super) fn presented(&self) -> Option<&str> {
        self.accepted().next()
    }

    pub(super) fn accepted(&self) -> impl Iterator<Item = &str> {
        self.accepted.iter().map(String::as_str)
    }

    /// Compares hashes, so that the time taken tells nothing of a key, not even its length.
    pub(super) fn accept(&self, candidate: &[u8]) -> bool {
        let candidate = Sha256::digest(candidate);
        let matches = self.accepted().map(|key| Sha256::digest(key).as_slice().ct_eq(&candidate));
        matches.fold(Choice::from(0), |any, this| any | this).into()
    }

    pub(super) fn accept_all_of(&self, earlier: &Self) -> bool {
        earlier.accepted().all(|key| self.accept(key.as_bytes()))
    }
}

fn flaw(key: &str) -> Option<String> {
    if key.is_empty() {
        Some("is missing".to_owned())
    } else if !key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        Some("must be one line of ASCII".to_owned())
    } else if key.len() < MIN_KEY_CHARACTERS {
        Some(format!("is too short: it needs at least {MIN_KEY_CHARACTERS} characters"))
    } else {
        (key.len() > MAX_KEY_CHARACTERS).then(|| format!("is longer than {MAX_KEY_CHARACTERS} characters"))
    }
}

impl Default for Keys {
    fn default() -> Self {
        Self::new(None, None)
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Keys({} accepted)", self.accepted.len())
    }
}
