//! Asking for gradients, and getting them back.

use std::ops::BitOr;

use ndarray::{Array, Array2, Array3, ArrayD, ArrayView, ArrayViewMut3, Ix2, Ix3};

use crate::error::{Error, Result};
use crate::sides::Ends;
use crate::stored::Output;
use crate::tensor::{Element, Layout};
use crate::{CameraGradient, MaskGradient};

/// The gradients that a backward pass should compute, joined by `|`. The others cost nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted(u8);

impl Wanted {
    /// No gradient at all, to build a set from.
    pub const NONE: Self = Self(0);
    /// The gradient of the queries.
    pub const Q: Self = Self(1);
    /// The gradient of the keys.
    pub const K: Self = Self(2);
    /// The gradient of the values, or of the one tensor of FastMult or of a rotation.
    pub const V: Self = Self(4);
    /// The gradients of the queries, keys and values.
    pub const QKV: Self = Self(7);
    /// The gradients of the positions of queries and keys.
    pub const POSITIONS: Self = Self(8);
    /// The gradient of the mask's parameters. For a table these are its entries. Unless the table is coarse enough for a
    /// grid, they take time in proportion to the pairs of points within its reach, whichever engine ran the forward pass.
    pub const MASK: Self = Self(16);
    /// The gradient of the frequencies of a [`Rope::learned`](crate::Rope::learned).
    pub const FREQUENCIES: Self = Self(32);
    /// The gradients of the poses and intrinsics of the queries' and the keys' cameras.
    pub const CAMERAS: Self = Self(64);
    /// The gradient of the keys' [known depths](crate::URope::depths).
    pub const DEPTHS: Self = Self(128);

    /// Whether the two sets have a gradient in common.
    pub(crate) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// These gradients if `condition` holds, and none if not.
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
            (Self::DEPTHS, "depths"),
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
    /// The gradient of the queries.
    pub q: Option<Array<T, D>>,
    /// The gradient of the keys.
    pub k: Option<Array<T, D>>,
    /// The gradient of the values, or of the one tensor of FastMult or of a rotation.
    pub v: Option<Array<T, D>>,
    /// The gradient of the queries' positions. In self attention it includes their part as keys.
    pub positions: Option<ArrayD<f64>>,
    /// The gradient of the keys' positions, in cross attention.
    pub key_positions: Option<ArrayD<f64>>,
    /// The gradient of the mask's parameters.
    pub mask: Option<MaskGradient>,
    /// The gradient of learned rotary frequencies.
    pub frequencies: Option<Array3<f64>>,
    /// The gradients of the queries' cameras, view after view through all rigs. In self attention they include their part
    /// as keys.
    pub cameras: Option<Vec<CameraGradient>>,
    /// The gradients of the keys' cameras, in cross attention.
    pub key_cameras: Option<Vec<CameraGradient>>,
    /// The gradient of the keys' known depths, which is zero at their holes.
    pub depths: Option<Array2<f64>>,
}

/// Where the gradients of q, k and v go, for one cloud or for one of its heads. Those that are not wanted are `None`.
pub(crate) type Sinks<'a, D = Ix3> = [Option<Output<'a, D>>; 3];

/// Splits a cloud's sinks among its `heads`.
pub(crate) fn sinks_by_head(sinks: Sinks<'_>, heads: usize) -> Vec<Sinks<'_, Ix2>> {
    let mut sinks = sinks.map(|sink| sink.map(|sink| sink.into_heads().into_iter()));
    (0..heads).map(|_| sinks.each_mut().map(|heads| heads.as_mut()?.next())).collect()
}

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
        let (positions, key_positions, cameras, key_cameras, depths) = Default::default();
        Ok(Self { q, k, v, positions, key_positions, mask: None, frequencies: None, cameras, key_cameras, depths })
    }

    /// The gradients of q, k and v for each cloud, each `[L, H, D]`.
    pub(crate) fn clouds(&mut self, Ends { queries, keys }: Ends) -> Vec<[Option<ArrayViewMut3<'_, T>>; 3]> {
        let mut clouds = [(&mut self.q, queries), (&mut self.k, keys), (&mut self.v, keys)]
            .map(|(all, ends)| all.as_mut().map(|all| D::clouds_mut(all.view_mut(), ends).into_iter()));
        keys.iter().map(|_| clouds.each_mut().map(|clouds| clouds.as_mut()?.next())).collect()
    }

    pub(crate) fn sinks(&mut self, ends: Ends) -> Vec<Sinks<'_>>
    where
        T: Element,
    {
        self.clouds(ends).into_iter().map(|cloud| cloud.map(|sink| sink.map(T::output))).collect()
    }
}
