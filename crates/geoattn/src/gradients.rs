//! Asking for gradients, and getting them back.

use std::ops::BitOr;

use ndarray::{Array, Array3, ArrayD, ArrayView, ArrayViewMut3};

use crate::error::{Error, Result};
use crate::tensor::Layout;
use crate::{CameraGradient, MaskGradient};

/// The gradients that a backward pass should compute, joined by `|`. The others cost nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted(u8);

impl Wanted {
    /// None, to build a set from.
    pub const NONE: Self = Self(0);
    /// The queries.
    pub const Q: Self = Self(1);
    /// The keys.
    pub const K: Self = Self(2);
    /// The values, or the one tensor of FastMult or of a rotation.
    pub const V: Self = Self(4);
    /// The queries, keys and values.
    pub const QKV: Self = Self(7);
    /// The positions of queries and keys.
    pub const POSITIONS: Self = Self(8);
    /// The mask's parameters. For a table these are its entries, and take time in proportion to the pairs of points
    /// within its reach, whichever engine ran the forward pass.
    pub const MASK: Self = Self(16);
    /// The frequencies of a [`Rope::learned`](crate::Rope::learned).
    pub const FREQUENCIES: Self = Self(32);
    /// The poses and intrinsics of the queries' and the keys' cameras.
    pub const CAMERAS: Self = Self(64);

    /// Whether the two sets have a gradient in common.
    pub(crate) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// `self` if `condition` holds, and none if not.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    /// Refuses a gradient of geometry that the operator does not have.
    pub(crate) fn check(self, geometry: Self) -> Result<()> {
        let names = [
            (Self::POSITIONS, "positions"),
            (Self::MASK, "mask parameters"),
            (Self::FREQUENCIES, "learned frequencies"),
            (Self::CAMERAS, "cameras"),
        ];
        match names.into_iter().find(|&(one, _)| self.has(one) && !geometry.has(one)) {
            Some((_, name)) => {
                Err(Error::unsupported("wanted", format!("the gradient of {name}"), "this call has none"))
            }
            None => Ok(()),
        }
    }
}

impl BitOr for Wanted {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The gradients that were [`Wanted`], each in the shape of its input.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gradients<T, D: Layout> {
    /// Of the queries.
    pub q: Option<Array<T, D>>,
    /// Of the keys.
    pub k: Option<Array<T, D>>,
    /// Of the values, or of the one tensor of FastMult or of a rotation.
    pub v: Option<Array<T, D>>,
    /// Of the queries' positions. In self attention it includes their part as keys.
    pub positions: Option<ArrayD<f64>>,
    /// Of the keys' positions, in cross attention.
    pub key_positions: Option<ArrayD<f64>>,
    /// Of the mask's parameters.
    pub mask: Option<MaskGradient>,
    /// Of learned rotary frequencies.
    pub frequencies: Option<Array3<f64>>,
    /// Of the queries' cameras, view after view through all rigs. In self attention it includes their part as keys.
    pub cameras: Option<Vec<CameraGradient>>,
    /// Of the keys' cameras, in cross attention.
    pub key_cameras: Option<Vec<CameraGradient>>,
}

/// Where one cloud's gradients of q, k and v go, each `[L, H, D]`.
pub(crate) type Sinks<'a, T> = [Option<ArrayViewMut3<'a, T>>; 3];

impl<T: bytemuck::Zeroable, D: Layout> Gradients<T, D> {
    /// Checks the shape of the output's gradient, and makes room for those of the wanted features.
    pub(crate) fn zeros(qkv: [Option<D>; 3], out: D, grad_out: &ArrayView<T, D>, wanted: Wanted) -> Result<Self> {
        if grad_out.raw_dim() != out {
            return Err(Error::dimensions(
                "grad_out",
                grad_out.shape(),
                format!("that of the output, {:?}", out.slice()),
            ));
        }
        let [q, k, v] = [(qkv[0], Wanted::Q), (qkv[1], Wanted::K), (qkv[2], Wanted::V)]
            .map(|(shape, which)| shape.filter(|_| wanted.has(which)).map(crate::simd::zeros));
        let (positions, key_positions, cameras, key_cameras) = Default::default();
        Ok(Self { q, k, v, positions, key_positions, mask: None, frequencies: None, cameras, key_cameras })
    }

    pub(crate) fn sinks(&mut self, [queries, keys]: [&[usize]; 2]) -> Vec<Sinks<'_, T>> {
        let mut clouds = [(&mut self.q, queries), (&mut self.k, keys), (&mut self.v, keys)]
            .map(|(all, ends)| all.as_mut().map(|all| D::clouds_mut(all.view_mut(), ends).into_iter()));
        keys.iter().map(|_| clouds.each_mut().map(|clouds| clouds.as_mut()?.next())).collect()
    }
}
