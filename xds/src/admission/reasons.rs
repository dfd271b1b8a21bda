//! Why a replica refuses a new stream, or ends a healthy one.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this replica has as many streams as it may hold; try another")]
    Full,
    #[error("too many streams are waiting for this replica; try another")]
    Queue,
    #[error("this replica is overloaded; try another")]
    Overloaded,
    #[error("this replica is shutting down; try another")]
    Stopping,
}

impl Refusal {
    pub const ALL: [Refusal; 4] =
        [Refusal::Full, Refusal::Queue, Refusal::Overloaded, Refusal::Stopping];

    pub fn label(self) -> &'static str {
        match self {
            Refusal::Full => "full",
            Refusal::Queue => "queue",
            Refusal::Overloaded => "overloaded",
            Refusal::Stopping => "stopping",
        }
    }
}

/// Why a healthy stream is sent to look for another replica.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Dismissal {
    #[error("this replica is shutting down")]
    Stopping,
    #[error("this replica is out of touch with the leader; another may be more current")]
    OutOfTouch,
    #[error("this replica has more than its share of proxies")]
    Rebalancing,
    #[error("this proxy has connected again, and no longer answers here")]
    Superseded,
}

impl Dismissal {
    pub const ALL: [Dismissal; 4] =
        [Dismissal::Stopping, Dismissal::OutOfTouch, Dismissal::Rebalancing, Dismissal::Superseded];

    pub fn label(self) -> &'static str {
        match self {
            Dismissal::Stopping => "stopping",
            Dismissal::OutOfTouch => "out_of_touch",
            Dismissal::Rebalancing => "rebalancing",
            Dismissal::Superseded => "superseded",
        }
    }
}
