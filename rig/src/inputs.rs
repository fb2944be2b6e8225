//! What a rig's user brings to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Artifact, NodeSource, Rig};

/// The rig runs `node`, and holds the rest for the scenario.
#[derive(Clone, Default)]
pub struct Inputs {
    pub node: NodeSource,
    pub previous_node: Option<NodeSource>,
    pub artifact: Option<Artifact>,
    /// A legacy queue's files, by what follows the database's name: nothing, `-wal` or `-journal`.
    pub legacy_files: Option<Arc<BTreeMap<&'static str, Vec<u8>>>>,
}

impl Rig {
    pub fn inputs(&self) -> Inputs {
        self.state().inputs.clone()
    }
}
