//! Two nodes that each took alarms while cut off, and then met.

use localdb_rig::{A1, A2, Result, Rig};
use serde::{Deserialize, Serialize};

use crate::evidence::replica::Copies;
use crate::scenario::pair;
use crate::scenario::traffic::{self, alarms};
use crate::verdict::{Judgement, premise};

pub const BOTH_KEEP_ALL: &str = "both files end with every alarm that either node accepted";

/// What the nodes were given, and their files while the link was still cut.
#[derive(Clone, Serialize, Deserialize)]
pub struct Apart {
    pub accepted: Vec<String>,
    copies: Copies,
}

impl Apart {
    /// Gives this many alarms to site-a-1, and this many others to site-a-2.
    pub async fn write(rig: &Rig, equipment: &str, counts: [u64; 2]) -> Result<Self> {
        let mut accepted = Vec::new();
        for (node, count) in [A1, A2].into_iter().zip(counts) {
            accepted.extend(
                traffic::give(&rig.node(node), &alarms(&format!("{equipment}-at-{node}"), count)).await?,
            );
        }
        Ok(Self { accepted, copies: pair::copies(rig).await? })
    }

    /// Judges the files after the meeting, in which `earlier` alarms should be waiting too.
    pub fn merged_into(&self, met: &Copies, earlier: &[String]) -> Judgement<()> {
        let all = [earlier, &self.accepted].concat();
        met.0.iter().try_for_each(|replica| replica.buffers(&all, BOTH_KEEP_ALL))?;
        met.are_identical()?;
        let [first, second] = self.copies.0.each_ref().map(|replica| replica.pending_alarms());
        premise!(first != second, "the alarms crossed while the link was cut");
        Ok(())
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::evidence::examples::{buffering, payloads};
    use crate::verdict::{broken, is_inconclusive};

    /// Alarm 1 on one node, and alarm 2 on the other.
    pub fn apart() -> Apart {
        let ([first, _], [_, second]) = (buffering(&[1]).0, buffering(&[2]).0);
        Apart { accepted: payloads(&[1, 2]), copies: Copies([first, second]) }
    }

    #[test]
    fn agreeing_on_one_sides_alarms_is_a_loss() {
        assert_eq!(apart().merged_into(&buffering(&[1, 2, 3]), &payloads(&[3])), Ok(()));
        assert_eq!(broken(apart().merged_into(&buffering(&[1]), &[])), BOTH_KEEP_ALL);
        assert_eq!(broken(apart().merged_into(&buffering(&[1, 2]), &payloads(&[3]))), BOTH_KEEP_ALL);
    }

    #[test]
    fn a_cut_that_leaked_proves_nothing() {
        let leaky = Apart { copies: buffering(&[1, 2]), ..apart() };
        assert!(is_inconclusive(leaky.merged_into(&buffering(&[1, 2]), &[])));
    }
}
