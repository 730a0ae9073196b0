//! The tasks from outside, with stand-ins for their networks.

mod scores;
