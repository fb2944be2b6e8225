//! Turns for joining and leaving a rig's networks, which keep Docker 20.10 from miscounting their endpoints.
//!
//! The engine keeps a count for each network, and never removes one whose count is above zero. It changes the
//! count in an object that its threads share, and reloads the object if the store has moved on
//! (`atomicIncDecEpCnt` in libnetwork). So when one change has made the object stale for two others, the reload of
//! the second wipes out the third. Joins hold a lock on the network and leaves do not, so any number of joins are
//! one change at a time, and each leave is another. These turns allow two.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const JOIN_PERMITS: u32 = 1;
/// More than a network has containers, so that joins never wait for each other.
const LEAVE_PERMITS: u32 = 16;

#[derive(Clone)]
pub(crate) struct Endpoints(Arc<Semaphore>);

impl Default for Endpoints {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(2 * LEAVE_PERMITS as usize)))
    }
}

impl Endpoints {
    /// To hold while a container starts.
    pub async fn joining(&self) -> OwnedSemaphorePermit {
        self.turn(JOIN_PERMITS).await
    }

    /// To hold from before a container is ended until the engine reports that it has exited.
    pub async fn leaving(&self) -> OwnedSemaphorePermit {
        self.turn(LEAVE_PERMITS).await
    }

    async fn turn(&self, permits: u32) -> OwnedSemaphorePermit {
        Arc::clone(&self.0).acquire_many_owned(permits).await.expect("the semaphore is never closed")
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::Service;

    #[tokio::test]
    async fn a_whole_rig_may_join_beside_one_leave_but_not_beside_two() {
        let endpoints = Endpoints::default();
        let joins = Service::ALL.map(|_| endpoints.joining().now_or_never().unwrap());
        let _first = endpoints.leaving().now_or_never().unwrap();
        assert!(endpoints.leaving().now_or_never().is_none());

        drop(joins);
        let _second = endpoints.leaving().now_or_never().unwrap();
        assert!(endpoints.leaving().now_or_never().is_none());
        assert!(endpoints.joining().now_or_never().is_none());
    }
}
