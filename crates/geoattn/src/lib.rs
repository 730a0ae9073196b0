//! Attention for tokens that have a place in space.
