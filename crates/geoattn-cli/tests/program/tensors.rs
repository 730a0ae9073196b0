//! `geoattn attend --qkv`.

use geoattn::{Features, Mask, PointIndex, Spectral, reference};
use half::{bf16, f16};
use ndarray::{Array2, Array3, Axis};
use rand::{Rng, SeedableRng};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

use crate::{Folder, room};

/// Two heads; q and k have 5 channels and v has 3. Every stored type holds these values exactly.
fn qkv(rows: usize) -> [Array3<f64>; 3] {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    [5, 5, 3].map(|size| Array3::from_shape_simple_fn((rows, 2, size), || f64::from(random.random::<i8>()) / 64.0))
}

fn save(folder: &Folder, name: &str, tensors: &[Array3<f64>], dtype: Dtype) {
    let encode = |&value: &f64| match dtype {
        Dtype::F16 => f16::from_f64(value).to_le_bytes().to_vec(),
        Dtype::BF16 => bf16::from_f64(value).to_le_bytes().to_vec(),
        Dtype::F64 => value.to_le_bytes().to_vec(),
        _ => (value as f32).to_le_bytes().to_vec(),
    };
    let bytes: Vec<Vec<u8>> = tensors.iter().map(|tensor| tensor.iter().flat_map(encode).collect()).collect();
    let views = tensors.iter().zip(&bytes).map(|(x, bytes)| TensorView::new(dtype, x.shape().to_vec(), bytes).unwrap());
    let file = safetensors::serialize(["q", "k", "v"].into_iter().zip(views), None).unwrap();
    std::fs::write(folder.path(name), file).unwrap();
}

fn output(folder: &Folder) -> Array3<f64> {
    let bytes = std::fs::read(folder.path("out.safetensors")).unwrap();
    let out = SafeTensors::deserialize(&bytes).unwrap().tensor("out").unwrap();
    assert_eq!(out.dtype(), Dtype::F32);
    let values = out.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect();
    Array3::from_shape_vec(<[usize; 3]>::try_from(out.shape()).unwrap(), values).unwrap()
}

fn error(found: &Array3<f64>, qkv: &[Array3<f64>; 3], points: &[[f64; 3]], mask: &Mask) -> f64 {
    let index = PointIndex::new(Array2::from(points.to_vec()).view()).unwrap();
    let exact = reference::relflex_attention(qkv.each_ref().map(|x| x.view()), &index, mask, Features::Relu).unwrap();
    assert_eq!(found.dim(), exact.dim());
    ((found - &exact).pow2().sum() / exact.pow2().sum()).sqrt()
}

#[test]
fn every_stored_type_gives_the_reference_result() {
    let (points, qkv) = (room(701), qkv(701));
    let folder = Folder::with_cloud(points.clone());
    for dtype in [Dtype::F32, Dtype::F16, Dtype::BF16, Dtype::F64] {
        save(&folder, "qkv", &qkv, dtype);
        folder.report("attend cloud.csv --qkv qkv --mask laplace --scale 0.3,2 --tol 1e-4");
        assert!(error(&output(&folder), &qkv, &points, &Mask::laplace([0.3, 2.0]).unwrap()) <= 1e-4, "{dtype}");
    }
    assert_eq!(folder.names("."), ["attention.png", "cloud.csv", "out.safetensors", "qkv"]);
}

#[test]
fn the_reported_error_is_the_true_one_when_all_rows_are_checked() {
    let (points, qkv) = (room(150), qkv(150));
    let folder = Folder::with_cloud(points.clone());
    save(&folder, "qkv", &qkv, Dtype::F32);
    let report = folder.report("attend cloud.csv --qkv qkv --scale 1,2 --tol 1e-2 --engine grid");
    let error = error(&output(&folder), &qkv, &points, &Mask::gaussian([1.0, 2.0]).unwrap());
    assert!((report["error"].as_f64().unwrap() / error - 1.0).abs() < 1e-6, "{error} against {report}");
}

#[test]
fn the_spectral_mask_is_the_papers_in_radians_across_the_scale() {
    let (points, qkv) = (room(300), qkv(300));
    let folder = Folder::with_cloud(points.clone());
    save(&folder, "qkv", &qkv, Dtype::F32);
    folder.report("attend cloud.csv --qkv qkv --mask spectral --scale 8 --seed 5");
    let scaled: Vec<_> = points.iter().map(|point| point.map(|x| x / (8.0 * std::f64::consts::TAU))).collect();
    assert!(error(&output(&folder), &qkv, &scaled, &Spectral::paper(2, 3, 1.0, 5).unwrap().into()) <= 1e-3);
}

#[test]
fn tensors_may_have_rows_for_dropped_points_or_not() {
    let (mut rows, mut all) = (room(40), qkv(40));
    let kept: Vec<usize> = (1..40).filter(|&row| row != 17).collect();
    let points: Vec<_> = kept.iter().map(|&row| rows[row]).collect();
    (rows[0][1], rows[17][2], all[2][(17, 0, 0)]) = (f64::NAN, f64::INFINITY, f64::NAN);
    let (folder, finite) = (Folder::with_cloud(rows), all.each_ref().map(|x| x.select(Axis(0), &kept)));

    save(&folder, "qkv", &finite, Dtype::F32);
    assert_eq!(folder.report("attend cloud.csv --qkv qkv --scale 2")["dropped"], 2);
    let short = output(&folder);
    assert!(error(&short, &finite, &points, &Mask::gaussian(2.0).unwrap()) <= 1e-3);

    save(&folder, "qkv", &all, Dtype::F32);
    assert_eq!(folder.report("attend cloud.csv --qkv qkv --scale 2 --query 39")["query"], 39);
    let long = output(&folder);
    assert_eq!(long.select(Axis(0), &kept), short);
    assert_eq!(long.select(Axis(0), &[0, 17]), Array3::<f64>::zeros((2, 2, 3)));
}

#[test]
fn bad_tensors_exit_with_2() {
    let folder = Folder::with_cloud(room(10));
    let refuses = |tensors: &[Array3<f64>], dtype, message| {
        save(&folder, "qkv", tensors, dtype);
        folder.refuses("attend cloud.csv --qkv qkv --out new", message);
    };
    let [q, k, v] = qkv(10);
    refuses(&qkv(11), Dtype::F32, "11 rows; expected 10");
    refuses(&qkv(10)[..2], Dtype::F32, "no tensor `v`");
    refuses(&qkv(10), Dtype::I32, "`q` has type I32");
    refuses(&[q.clone(), v.clone(), v.clone()], Dtype::F32, "[10, 2, 5], [10, 2, 3]");
    refuses(&[q, k, v.mapv(|_| 1e300)], Dtype::F64, "`v` is inf at [0, 0, 0]");
    refuses(&[0; 3].map(|_| Array3::zeros((10, 0, 4))), Dtype::F32, "`q` has shape [10, 0, 4]");
    refuses(&[0; 3].map(|_| Array3::zeros((10, 1, 257))), Dtype::F32, "256 channels");
    folder.refuses("attend cloud.csv --qkv cloud.csv", "not a safetensors file");
    std::fs::File::options().write(true).open(folder.path("qkv")).unwrap().set_len(1000).unwrap();
    folder.refuses("attend cloud.csv --qkv qkv", "qkv: it has 1000 bytes, but its header declares");
    folder.refuses("attend cloud.csv --qkv absent", "absent");

    save(&folder, "out.safetensors", &qkv(10), Dtype::F32);
    folder.refuses("attend cloud.csv --qkv out.safetensors --scale 1,2,3 --out new", "--scale has 3 values");
    folder.refuses("attend cloud.csv --qkv out.safetensors", "would be overwritten");
}
