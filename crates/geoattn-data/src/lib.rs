//! Point clouds from files, and procedural scenes.
