//! The rules, as pure state machines: inputs and the time go in, actions and the next deadline come out.
//!
//! Nothing here opens a socket or reads a clock, so the simulator runs the very code that ships.
//!
//! ```text
//! Replica            one controller process
//! ├─ Authority       whether it is the active, and the tokens it may issue
//! ├─ Pods            every watched pod, indexed by the locks that it concerns
//! ├─ Budget          API writes in flight, shared fairly between namespaces
//! ├─ Sightings       holders that status does not name, as the replicas tell each other
//! └─ Entry           one for each lock name; it outlives the object
//!    ├─ Session      one for each connected agent
//!    └─ Duty         only on the active: the terms, a grant in progress, and witnesses of lost terms
//! agent::Contender   one agent process
//! ```

pub mod api;
mod authority;
mod budget;
mod census;
mod context;
mod election;
mod io;
mod lease;
mod pods;
mod replica;
mod settings;
mod sightings;
mod store_fault;
mod time;
mod view;

pub use census::Census;
pub use election::{is_candidate, is_eligible, priority};
pub use io::{
    Action, Announcement, Identity, Input, KeyOperation, KeyReply, KeyRequest, LeaseAnswer, ListId,
    MarkWrite, News, NodeSign, Outcome, SessionId, StatusWrite, WaitId,
};
pub use lease::{Challenge, Heartbeat, LeaseRecord, LeaseView, Note, Peer, Quarantine, Reach};
pub use replica::Replica;
pub use settings::{Settings, SharedKeyRule};
pub use sightings::Sighting;
pub use store_fault::StoreFault;
pub use time::Now;
pub use view::{Files, Label, Life, Lock, Mark, Pod, Priority, Record, Version};
