//! The sizes of q, k and v that `attend` and `bench` take.

use clap::builder::RangedU64ValueParser;

use crate::input::bad_input;
use crate::numbers::grouped;

const MOST_HEADS: usize = 128;
const MOST_HEAD_SIZE: usize = 256;

/// The most values in each tensor: 67 million points at the default sizes.
const MOST_VALUES: usize = 1 << 32;

pub fn heads() -> RangedU64ValueParser<usize> {
    (1..=MOST_HEADS as u64).into()
}

pub fn head_size() -> RangedU64ValueParser<usize> {
    (1..=MOST_HEAD_SIZE as u64).into()
}

pub fn check_shape([points, heads, size]: [usize; 3]) -> anyhow::Result<()> {
    if heads > MOST_HEADS {
        return Err(bad_input!("there are {} heads; expected at most {MOST_HEADS}", grouped(heads)));
    }
    if points.saturating_mul(heads * size) > MOST_VALUES {
        let (points, most) = (grouped(points), grouped(MOST_VALUES));
        return Err(bad_input!("{points} points × {heads} heads × {size} channels; expected at most {most} in all"));
    }
    Ok(())
}

/// Refuses q, k, v and an output that the system would not grant, as under a cap on memory.
pub fn check_memory([points, heads, size]: [usize; 3]) -> anyhow::Result<()> {
    let bytes = 4 * size_of::<f32>() * points * heads * size;
    if geoattn_tasks::memory::is_granted(bytes) {
        return Ok(());
    }
    let (points, megabytes) = (grouped(points), grouped(bytes / 1_000_000));
    Err(bad_input!("{points} points × {heads} heads × {size} channels need {megabytes} MB, which the system refuses"))
}
