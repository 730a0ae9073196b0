//! Labels clouds from files to files: one, or all the tiles in a folder.
//!
//! A [`Labeller`] applies a run to one file. A [`Survey`] gives each tile a margin from its neighbours, and keeps a ledger
//! beside the outputs, by which jobs share the work and take it up again.

mod footprint;
mod labeller;
mod ledger;
mod listing;
mod neighbours;
mod stamp;
mod survey;
mod tile;

pub use labeller::{Labeller, Options, Segmenter, Surroundings};
pub use listing::Listing;
pub use survey::{LabelledTile, Progress, Survey};
