//! The memory that the running request holds.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

tokio::task_local!(pub static HELD: Arc<Reservation>);

#[derive(Clone, Copy, PartialEq)]
pub enum Pool {
    Endpoints,
    Small,
    Large,
}

pub struct Reservation {
    pub pool: Pool,
    pub _kib: OwnedSemaphorePermit,
}

impl Reservation {
    /// That of the running request. Work that outlives a cancelled request takes a clone along.
    pub fn current() -> Option<Arc<Reservation>> {
        HELD.try_with(Arc::clone).ok()
    }

    pub fn is_large(&self) -> bool {
        self.pool == Pool::Large
    }
}
