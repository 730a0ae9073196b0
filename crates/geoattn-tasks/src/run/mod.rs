//! The run folder: how a trainer starts, saves and resumes a run, and how a finished one is opened.

mod built_in;
mod checkpoint;
mod config_file;
mod lock;
mod overrides;
mod parent;
mod request;
mod session;
mod sources;
mod store;
mod stored;
mod weights;

pub use built_in::is_built_in;
pub use checkpoint::{Checkpoint, History};
pub use config_file::{config_from_text, config_text, is_run};
pub use overrides::Overrides;
pub use parent::inherit_weights;
pub use request::{Preset, Request, Start};
pub use session::{Event, Session, validates_after, write_run};
pub use sources::training_files;
pub use stored::StoredRun;
pub use weights::{Arrays, draw_matrices, read_safetensors};
