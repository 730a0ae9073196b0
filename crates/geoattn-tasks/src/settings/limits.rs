//! The range of each setting, and the most tokens in a step.

use super::{Attention, HEAD_SIZE, MOST_CONTEXT, MaskShape, Settings, table_of};
use crate::classes::MOST_CLASSES;
use crate::error::{Result, unsuitable};

const MOST_TOKENS: usize = 4_000_000;

impl Settings {
    /// Refuses a setting that is out of its range.
    pub(crate) fn check_ranges(&self) -> Result<()> {
        let is_length = |length: Option<f64>| length.is_none_or(|length| (1e-9..1e9).contains(&length));
        let is_width = |&width: &usize| width.is_multiple_of(HEAD_SIZE) && (1..=1024).contains(&width);
        let are_codes = |codes: &Vec<i64>| {
            let is_new =
                |(at, code): (usize, &i64)| (0..=i32::MAX.into()).contains(code) && !codes[..at].contains(code);
            (2..=MOST_CLASSES).contains(&codes.len()) && codes.iter().enumerate().all(is_new)
        };
        let are_names = |names: &Vec<String>| {
            names.len() <= 256 && names.iter().enumerate().all(|(at, name)| !names[..at].contains(name))
        };
        let meanings = Vec::from_iter(self.meanings.iter().flat_map(|files| files.values()).flatten());
        let are_meanings =
            meanings.len() <= MOST_CLASSES && meanings.iter().all(|(code, _)| code.parse::<i64>().is_ok());
        let lacks_local_mask =
            matches!(self.attention, Attention::Softmax | Attention::Performer | Attention::RelflexSampled);
        let checks = [
            ("steps", (1..=10_000_000).contains(&self.steps), "1 to 10,000,000"),
            ("batch", (1..=1024).contains(&self.batch), "1 to 1,024"),
            ("learning_rate", self.learning_rate > 0.0 && self.learning_rate <= 1.0, "above 0, and at most 1"),
            ("weight_decay", (0.0..=1.0).contains(&self.weight_decay), "0 to 1"),
            ("balance", (0.0..=1.0).contains(&self.balance), "0 to 1"),
            ("smoothing", (0.0..=0.5).contains(&self.smoothing), "0 to 0.5"),
            ("validation", (0.0..=0.5).contains(&self.validation), "0 to 0.5"),
            (
                "widths",
                (1..=8).contains(&self.widths.len()) && self.widths.iter().all(is_width),
                "1 to 8 multiples of 16, up to 1,024",
            ),
            (
                "blocks",
                self.blocks.len() == self.widths.len() && self.blocks.iter().all(|&count| count <= 32),
                "0 to 32 for each of the widths",
            ),
            (
                "mask",
                !lacks_local_mask || self.mask.is_none_or(|mask| mask == MaskShape::Gaussian),
                "none, as this `attention` has no local mask",
            ),
            (
                "mask",
                self.attention == Attention::Masked || self.mask != Some(MaskShape::Ball),
                "gaussian or laplace, as only the `attention` masked takes a ball",
            ),
            ("tol", (1e-5..=1e-2).contains(&self.tol), "1e-5 to 1e-2"),
            ("classes", self.classes.as_ref().is_none_or(are_codes), "2 to 1,024 distinct codes, none negative"),
            ("attributes", self.attributes.as_ref().is_none_or(are_names), "up to 256 distinct names"),
            ("meanings", are_meanings, "tables of up to 1,024 lines in all, each as in 1 = [1, 3, 4, 5]"),
            ("temperature", self.temperature.is_none_or(|value| (0.1..=10.0).contains(&value)), "0.1 to 10"),
            ("other_threshold", self.other_threshold.is_none_or(|least| (0.0..=1.0).contains(&least)), "0 to 1"),
            ("voxel", is_length(self.voxel), "a length from 1e-9 to 1e9"),
            ("crop", is_length(self.crop), "a length from 1e-9 to 1e9"),
            ("points", self.points.is_none_or(|points| (16..=65_536).contains(&points)), "16 to 65,536"),
            ("image_width", self.image_width.is_none_or(|width| (16..=2048).contains(&width)), "16 to 2,048"),
            ("layers", (1..=48).contains(&self.layers), "1 to 48"),
            ("heads", (1..=64).contains(&self.heads), "1 to 64"),
            (
                "width",
                (1..=2048).contains(&self.width)
                    && self.width.is_multiple_of(self.heads.saturating_mul(8))
                    && self.width / 16 >= self.heads,
                "up to 2,048, and for each of the `heads` a multiple of 8 from 16 on",
            ),
            ("expansion", (1..=8).contains(&self.expansion), "1 to 8"),
            ("mlp_width", self.mlp_width.is_none_or(|width| (16..=16_384).contains(&width)), "16 to 16,384"),
            ("perceptual", self.perceptual.is_none_or(|weight| (0.0..=100.0).contains(&weight)), "0 to 100"),
            ("patch", (2..=16).contains(&self.patch), "2 to 16"),
            ("anchors", self.heads.is_multiple_of(self.anchors), "a divisor of `heads`"),
            ("context", (1..=MOST_CONTEXT).contains(&self.context), "1 to 32"),
            ("stride", (1..=1000).contains(&self.stride), "1 to 1,000"),
            (
                "candidates",
                (8..=256).contains(&self.candidates) && self.candidates.is_multiple_of(4),
                "a multiple of 4, 8 to 256",
            ),
            ("queries", (8..=2000).contains(&self.queries), "8 to 2,000"),
            ("reach", self.reach.is_none_or(|reach| (1.0..=1000.0).contains(&reach)), "1 to 1,000 metres"),
        ];
        match checks.into_iter().find(|&(_, is_in_range, _)| !is_in_range) {
            Some((name, _, expected)) => Err(unsuitable!("`{name}` is {}; expected {expected}", table_of(self)[name])),
            None => Ok(()),
        }
    }

    /// Refuses a batch that is too large, where an example has so many `tokens`. `names` are the settings to lower.
    pub(crate) fn check_tokens(&self, tokens: usize, names: &str) -> Result<()> {
        match self.batch * tokens {
            ..=MOST_TOKENS => Ok(()),
            tokens => Err(unsuitable!("a step has about {tokens} tokens; expected at most 4,000,000. Lower {names}")),
        }
    }

    /// The tokens of a square image at the working size, in patches with this side.
    pub(crate) fn image_tokens(&self, patch: usize) -> usize {
        (self.image_width.unwrap_or(0) / patch).pow(2)
    }
}
