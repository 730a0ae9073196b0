//! Cameras and anchors, and the operators that take nothing else.

use geoattn::{Axes, Camera, CameraGradient, Lens, Pose, View};
use ndarray::{Array4, s};
use numpy::{IntoPyArray, PyArray1, PyArray3, PyReadonlyArray2, PyReadonlyArray3, PyReadonlyArray4};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::mask::{Doubles, shaped};
use crate::memory::guarded;
use crate::refusal;

/// About the most that the core takes for a view, and for a token's ray with its gradient.
const VIEW_BYTES: usize = 1024;
const TOKEN_BYTES: usize = 128;

const LENSES: [Lens; 3] = [Lens::Pinhole, Lens::Fisheye, Lens::Panorama];

#[pyclass(frozen)]
pub struct Anchors(pub geoattn::Anchors);

#[pymethods]
impl Anchors {
    #[new]
    fn new(depths: Vec<f64>, plain_heads: usize) -> PyResult<Self> {
        Ok(Self(geoattn::Anchors::new(depths).map_err(refusal)?.plain_heads(plain_heads)))
    }

    #[staticmethod]
    fn spaced(spacing: &str, near: f64, far: f64, count: usize) -> PyResult<Vec<f64>> {
        let spaced = match spacing {
            "log" => geoattn::Anchors::log,
            "inverse" => geoattn::Anchors::inverse,
            _ => geoattn::Anchors::uniform,
        };
        Ok(spaced(near, far, count).map_err(refusal)?.depths().to_vec())
    }

    #[staticmethod]
    fn propose(cameras: &Cameras, points: Option<Doubles>, count: usize) -> PyResult<Vec<f64>> {
        let points = points.as_ref().map(|points| shaped("points", points.as_array(), "[N, 3]")).transpose()?;
        let bytes = points.map_or(0, |points| points.len()).saturating_mul(16 * cameras.shape.0 * cameras.shape.1);
        let bytes = cameras.bytes().saturating_add(bytes.min(1 << 30));
        Ok(guarded(bytes, || geoattn::Anchors::propose(&cameras.all, points, count))?
            .map_err(refusal)?
            .depths()
            .to_vec())
    }
}

#[pyclass(frozen)]
pub struct Cameras {
    pub all: geoattn::Cameras,
    /// The shape of the poses: rigs, views, rows and columns.
    shape: (usize, usize, usize, usize),
}

#[pymethods]
impl Cameras {
    /// `layout` has, for each view: width, height, columns, rows, extra tokens, its number of `pixels` or −1 for the
    /// grid, and its lens's place in [`LENSES`]. `convention` is "projection", or the pose's direction, its axes and perhaps "authors".
    #[new]
    fn new(
        intrinsics: Option<PyReadonlyArray4<f64>>,
        poses: PyReadonlyArray4<f64>,
        distortion: Option<PyReadonlyArray3<f64>>,
        pixels: Option<PyReadonlyArray3<f64>>,
        layout: Vec<isize>,
        convention: &str,
    ) -> PyResult<Self> {
        let (poses, layout) = (poses.as_array(), layout.as_chunks::<7>().0);
        let axes = if convention.contains("opengl") { Axes::OpenGl } else { Axes::OpenCv };
        let posed = if convention.contains("camera_to_world") { Pose::camera_to_world } else { Pose::world_to_camera };
        let view = |rig: usize, at: usize, first_pixel: &mut usize| -> geoattn::Result<View> {
            let [width, height, columns, rows, extra, count, lens] = layout[at].map(|number| number.max(0) as usize);
            let (matrix, size) = (poses.slice(s![rig, at, .., ..]), [width, height]);
            let camera = match &intrinsics {
                Some(_) if LENSES[lens] == Lens::Panorama => Camera::panorama(posed(matrix, axes)?, size)?,
                Some(all) => Camera::new(all.as_array().slice(s![rig, at, .., ..]), posed(matrix, axes)?, size)?,
                None => Camera::from_projection(matrix, size)?,
            };
            let coefficients = distortion.as_ref().map(|all| all.as_array().slice(s![rig, at, ..]).to_vec());
            let camera = camera.with_lens(LENSES[lens], &coefficients.unwrap_or_default())?;
            let view = camera.patches([columns, rows]).extra_tokens(extra);
            let Some(all) = pixels.as_ref().filter(|_| layout[at][5] >= 0) else { return Ok(view) };
            *first_pixel += count;
            view.pixels(all.as_array().slice(s![rig, *first_pixel - count..*first_pixel, ..]))
        };
        let rig = |rig: usize| {
            let mut first_pixel = 0;
            let located =
                |at| view(rig, at, &mut first_pixel).map_err(|error| refusal(format!("{error} (view [{rig}, {at}])")));
            (0..layout.len()).map(located).collect::<PyResult<Vec<_>>>()
        };
        let of_view = |&[_, _, columns, rows, extra, pixels, _]: &[isize; 7]| {
            let tokens = extra as f64 + if pixels < 0 { columns as f64 * rows as f64 } else { pixels as f64 };
            VIEW_BYTES as f64 + tokens * TOKEN_BYTES as f64
        };
        // A rig past the core's limit is refused before its rays are made.
        let of_rig = Some(layout.iter().map(of_view).sum::<f64>()).filter(|&bytes| bytes < (TOKEN_BYTES << 28) as f64);
        let all = guarded((of_rig.unwrap_or(0.0) * poses.dim().0 as f64) as usize, || {
            let all = geoattn::Cameras::batch((0..poses.dim().0).map(rig).collect::<PyResult<Vec<_>>>()?);
            PyResult::Ok(if convention.contains("authors") {
                all.and_then(geoattn::Cameras::like_the_authors)
            } else {
                all
            })
        })??;
        Ok(Self { all: all.map_err(refusal)?, shape: poses.dim() })
    }

    /// Each token's position for each head, `[B · L, H, 3]`.
    fn lift<'py>(
        &self,
        py: Python<'py>,
        anchors: &Anchors,
        heads: usize,
        depths: Option<PyReadonlyArray2<f64>>,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let depths = depths.as_ref().map(|depths| depths.as_array());
        let lift = || geoattn::lift_to_depths(&self.all, &anchors.0, heads, depths);
        Ok(guarded(self.bytes(), || py.detach(lift))?.map_err(refusal)?.into_pyarray(py))
    }

    fn lift_backward<'py>(
        &self,
        anchors: &Anchors,
        depths: Option<PyReadonlyArray2<f64>>,
        grad_out: PyReadonlyArray3<'py, f64>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, grad_out, depths) = (grad_out.py(), grad_out.as_array(), depths.as_ref().map(|all| all.as_array()));
        let pull_back = || geoattn::lift_to_depths_backward(&self.all, &anchors.0, depths, grad_out);
        let bytes = self.bytes() + depths.map_or(0, |depths| 8 * depths.len());
        let gradients = guarded(bytes, || py.detach(pull_back))?.map_err(refusal)?;
        let named = self.named(py, "", &gradients.cameras)?;
        named.set_item("depths", gradients.depths.map(|gradient| gradient.into_pyarray(py)))?;
        Ok(named)
    }

    fn projections<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<f64>>> {
        Ok(guarded(self.bytes(), || self.all.projections())?.into_pyarray(py))
    }
}

impl Cameras {
    /// About the most that work on all views and tokens takes.
    fn bytes(&self) -> usize {
        self.shape.0 * self.shape.1 * VIEW_BYTES + self.all.offsets().last().unwrap_or(&0) * TOKEN_BYTES
    }

    /// The gradients of the poses and the intrinsics, under their arguments' names.
    pub fn named<'py>(&self, py: Python<'py>, prefix: &str, views: &[CameraGradient]) -> PyResult<Bound<'py, PyDict>> {
        let (rigs, count, rows, columns) = self.shape;
        let [mut poses, mut intrinsics] = [(rows, columns), (3, 3)].map(|(a, b)| Array4::zeros((rigs, count, a, b)));
        for (at, view) in views.iter().enumerate() {
            let place = s![at / count, at % count, .., ..];
            poses.slice_mut(place).assign(&view.pose);
            view.intrinsics.iter().for_each(|matrix| intrinsics.slice_mut(place).assign(matrix));
        }
        let named = PyDict::new(py);
        named.set_item(format!("{prefix}poses"), poses.into_pyarray(py))?;
        named.set_item(format!("{prefix}intrinsics"), intrinsics.into_pyarray(py))?;
        Ok(named)
    }
}
