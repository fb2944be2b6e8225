//! Why the sink did not do what it was asked. In every case it stored nothing of that call.

use crate::engine;

pub(super) type Result<T, E = SinkError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum SinkError {
    #[error("the alarm sink is disabled on this node; set alarm_historian.enabled")]
    Disabled,
    #[error("this node is the Secondary of an unreplicated pair; send alarms to the Primary")]
    NotPrimary,
    #[error(
        "the queue holds {pending} of {capacity} alarms and has no room for {offered} more; try again later"
    )]
    QueueFull { pending: u64, capacity: u64, offered: u64 },
    #[error("the disk is too full to take these alarms; try again later")]
    DiskFull,
    #[error("the alarm sink has shut down")]
    ShutDown,
    #[error(transparent)]
    Storage(engine::Error),
}

impl From<engine::Error> for SinkError {
    fn from(error: engine::Error) -> Self {
        match error {
            engine::Error::Closed => Self::ShutDown,
            error if error.is_disk_full() => Self::DiskFull,
            error => Self::Storage(error),
        }
    }
}

impl From<rusqlite::Error> for SinkError {
    fn from(error: rusqlite::Error) -> Self {
        engine::Error::from(error).into()
    }
}
