//! The layers against those of `geoattn.nn`, and the operators against float64 or Burn's own.

use burn::module::Module;
use burn::tensor::{Device, Tensor, TensorData, activation};
use geoattn::{Anchors, Axes, Camera, Cameras, Features, Mask, PointIndex, Pose, Rope, Spectral, Wanted, reference};
use geoattn_burn::*;
use ndarray::prelude::*;

fn device() -> Device {
    Device::flex().autodiff()
}

fn leaf<const D: usize>(values: &ArrayD<f32>) -> Tensor<D> {
    let data = TensorData::new(values.iter().copied().collect::<Vec<_>>(), values.shape().to_vec());
    Tensor::from_data(data, &device()).require_grad()
}

/// Unrelated numbers from −1 to 1.
fn numbers(shape: &[usize], seed: usize) -> ArrayD<f32> {
    let values = (0..shape.iter().product()).map(|at: usize| (((at + 1) * (at + seed)) as f64 * 0.37).sin() as f32);
    ArrayD::from_shape_vec(shape, values.collect()).unwrap()
}

fn wide<D: Dimension>(values: &ArrayD<f32>) -> Array<f64, D> {
    values.mapv(f64::from).into_dimensionality().unwrap()
}

fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

#[track_caller]
fn assert_close<'a, T: Copy + Into<f64> + 'a>(got: &[f32], exact: impl IntoIterator<Item = &'a T>, case: &str) {
    let exact: Vec<f64> = exact.into_iter().map(|&x| x.into()).collect();
    assert_eq!(got.len(), exact.len(), "{case}");
    let error: f64 = got.iter().zip(&exact).map(|(&got, exact)| (f64::from(got) - exact).powi(2)).sum();
    let error = (error / exact.iter().map(|x| x * x).sum::<f64>()).sqrt();
    assert!(error < 2e-5, "{case}: {error:e}");
}

/// The layers, inputs and results that are written by `python/tests/test_saved_layers.py`.
fn saved() -> Weights {
    Weights::from_safetensors(include_bytes!("layers.safetensors")).unwrap()
}

fn check_layer<M: Module>(name: &str, layer: M, forward: impl Fn(&M, Tensor<2>) -> geoattn::Result<Tensor<2>>) {
    let (case, x) = (saved().under(name), leaf::<2>(&saved().0["x"]));
    let layer = case.under("weights").load(layer).unwrap();
    let out = forward(&layer, x.clone()).unwrap();
    assert_close(&values(out.clone()), &case.0["out"], name);
    assert_eq!(values(forward(&layer.valid(), x.clone().inner()).unwrap()), values(out.clone()));
    let gradients = (out.square().sum() / 2).backward();
    assert_close(&values(x.grad(&gradients).unwrap()), &case.0["x"], name);
    let (got, exact) = (Weights::gradients(&layer, &gradients), case.under("gradients"));
    assert_eq!(Vec::from_iter(got.0.keys()), Vec::from_iter(exact.0.keys()));
    for (key, gradient) in &got.0 {
        assert_close(gradient.as_slice().unwrap(), &exact.0[key], &format!("{name}: {key}"));
    }
}

fn cameras() -> Cameras {
    let [intrinsics, poses] = ["intrinsics", "poses"].map(|name| wide::<Ix4>(&saved().0[name]).remove_axis(Axis(0)));
    let view = |(k, pose)| {
        Camera::new(k, Pose::world_to_camera(pose, Axes::OpenCv).unwrap(), [48, 32]).unwrap().patches([3, 2])
    };
    Cameras::new(intrinsics.outer_iter().zip(poses.outer_iter()).map(view)).unwrap()
}

#[test]
fn layers_saved_from_pytorch_give_the_same_outputs_and_gradients() {
    let (device, ones) = (&device(), Array2::<f64>::ones((2, 3)));
    let index = PointIndex::packed(wide::<Ix2>(&saved().0["positions"]).view(), &[7, 18]).unwrap();
    let waves = Spectral::new(Array3::zeros((2, 3, 3)).view(), ones.view()).and_then(|waves| waves.phases(ones.view()));
    for (name, mask, features, rotary) in [
        ("gaussian", Mask::gaussian(5.0), Features::Elu, None),
        ("laplace", Mask::laplace(ones.clone()), Features::Relu, Some(Rotary::new(Rope::default()))),
        ("string", Mask::poisson(5.0), Features::Elu, Some(Rotary::string(2, 6, 3, 100.0, device).unwrap())),
        ("radial", Mask::radial(Array2::ones((2, 6)).view(), 1.0), Features::Relu, None),
        ("spectral", waves.map(Mask::from), Features::Elu, None),
    ] {
        let mask = RelFlex::new(&mask.unwrap(), 2, device).unwrap().features(features).tol(1e-5);
        let mut layer = RelFlexAttention::new(12, mask, device).unwrap();
        layer.rotary = rotary;
        layer.qkv.bias.take_if(|_| name == "laplace");
        check_layer(name, layer, |layer, x| layer.forward(x, &index));
    }
    let (urope, rig) = (URope::new(Anchors::new([2.0, 6.0]).unwrap()), &cameras());
    let layer = || URopeAttention::new(12, 2, urope.clone(), device).unwrap();
    check_layer("urope", layer(), |layer, x| layer.forward(x, rig));
    check_layer("urope", layer(), |layer, x| layer.across(x.clone(), rig, x, rig));
}

#[test]
fn layers_with_every_option_match_pytorchs() {
    let (device, positions) = (&device(), wide::<Ix2>(&saved().0["positions"]));
    let index = PointIndex::packed(positions.view(), &[7, 18]).unwrap();
    let (keys, ones) = (PointIndex::packed((&positions + 0.5).view(), &[9, 18]).unwrap(), Array2::<f64>::ones((2, 3)));
    let waves = Spectral::new(Array3::zeros((2, 3, 3)).view(), ones.view()).and_then(|waves| waves.phases(ones.view()));
    let operator = |mask: geoattn::Result<Mask>| RelFlex::new(&mask.unwrap(), 2, device).unwrap().tol(1e-5);
    let (key_mask, favor) = (Vec::from_iter((0..18).map(|key| key % 5 < 4)), Features::Favor { count: 9, seed: 1 });
    for (name, mask) in [
        ("favor", operator(Mask::gaussian(1.0)).features(favor)),
        ("relative", operator(Mask::gaussian(1.0)).features(Features::Elu)),
        ("relative_waves", operator(waves.map(Mask::from)).features(Features::Elu)),
        ("softmax", operator(Mask::laplace(1.0)).softmax()),
        ("ball", operator(Mask::ball(2.0)).softmax()),
    ] {
        let layer = RelFlexAttention::new(12, mask.key_mask(key_mask.clone()), device).unwrap();
        let mut layer = layer.key_heads(1).unwrap().qk_norm();
        layer.rotary = Some(Rotary::string(1, 6, 3, 100.0, device).unwrap());
        layer.relative_rotary = name.starts_with("relative");
        layer.extra_tokens = if name == "ball" { [0, 0] } else { [1, 2] };
        match name {
            "relative" | "ball" => check_layer(name, layer, |layer, x| layer.forward(x, &index)),
            _ => check_layer(name, layer, |layer, x| layer.across(x.clone(), &index, x.flip([0]), &keys)),
        }
    }
    let (urope, rig) = (URope::new(Anchors::new([2.0, 6.0]).unwrap()).key_mask(key_mask), &cameras());
    let layer = || URopeAttention::new(12, 2, urope.clone(), device).unwrap().qk_norm().key_heads(1).unwrap();
    check_layer("grouped_urope", layer(), |layer, x| layer.forward(x, rig));
    let spoil = Array2::from_shape_fn((18, 12), |(key, _)| if key % 5 < 4 { 0.0 } else { f32::NAN }).into_dyn();
    let spoilt = |x: Tensor<2>| x.clone() + Tensor::from_data(leaf::<2>(&spoil).into_data(), &x.device());
    check_layer("grouped_urope", layer(), |layer, x| layer.across(x.clone(), rig, spoilt(x), rig));
}

#[test]
fn a_layer_with_every_option_takes_no_tokens() {
    let (none, x) = (PointIndex::new(Array2::zeros((0, 3)).view()).unwrap(), leaf::<2>(&saved().0["x"]));
    let mut layer = radial_layer(1.0, &device()).key_heads(1).unwrap().qk_norm();
    (layer.extra_tokens, layer.rotary) = ([1, 1], Some(Rotary::new(Rope::default())));
    assert_eq!(layer.forward(leaf(&numbers(&[0, 12], 0)), &none).unwrap().dims(), [0, 12]);
    assert_eq!(values(layer.across(x, &index(), leaf(&numbers(&[0, 12], 0)), &none).unwrap()), [0.0; 18 * 12]);
}

#[test]
fn fast_mult_across_clouds_matches_float64() {
    let [queries, keys] = [(9, 1), (13, 2)]
        .map(|(length, seed)| PointIndex::new(wide::<Ix2>(&numbers(&[length, 2], seed)).view()).unwrap());
    let (mask, u, grad_out) = (Mask::gaussian([1.0; 3]).unwrap(), numbers(&[13, 3, 5], 3), numbers(&[9, 3, 5], 4));
    let (operator, x) = (RelFlex::new(&mask, 3, &device()).unwrap().tol(1e-5), leaf::<3>(&u));
    let out = operator.fast_mult(x.clone(), (&queries, &keys)).unwrap();
    let (u, places) = (wide::<Ix3>(&u), (&queries, &keys));
    assert_close(&values(out.clone()), &reference::fast_mult(u.view(), places, &mask).unwrap(), "out");
    let gradients = (out * leaf(&grad_out)).sum().backward();
    let exact =
        reference::fast_mult_backward(u.view(), places, &mask, wide(&grad_out).view(), Wanted::V | Wanted::MASK)
            .unwrap();
    assert_close(&values(x.grad(&gradients).unwrap()), &exact.v.unwrap(), "u");
    let by_scale = &Weights::gradients(&operator, &gradients).0["log_scale"];
    assert_close(by_scale.as_slice().unwrap(), &exact.mask.unwrap().into_arrays()[0], "scale");
}

#[test]
fn softmax_under_a_mask_matches_float64() {
    let index = PointIndex::packed(wide::<Ix2>(&numbers(&[40, 3], 1)).view(), &[9, 40]).unwrap();
    let [q, k, v, grad_out] = [2, 3, 4, 5].map(|seed| numbers(&[40, 2, 5], seed));
    let (exact, pull) = ([&q, &k, &v].map(wide::<Ix3>), wide::<Ix3>(&grad_out));
    for (mask, wanted) in [(Mask::gaussian([1.0; 2]), Wanted::QKV | Wanted::MASK), (Mask::ball(0.9), Wanted::QKV)] {
        let (mask, leaves, qkv) = (mask.unwrap(), [&q, &k, &v].map(leaf::<3>), exact.each_ref().map(|x| x.view()));
        let (layer, operator) =
            (RelFlex::new(&mask, 2, &device()).unwrap().softmax(), geoattn::MaskedSoftmax::new(&mask));
        let out = layer.attention(leaves.clone(), &index).unwrap();
        assert_close(&values(out.clone()), &reference::softmax_attention(qkv, &index, &operator).unwrap(), "out");
        let gradients = (out * leaf(&grad_out)).sum().backward();
        let exact = reference::softmax_attention_backward(qkv, &index, &operator, pull.view(), wanted).unwrap();
        for (leaf, exact) in leaves.iter().zip([exact.q, exact.k, exact.v]) {
            assert_close(&values(leaf.grad(&gradients).unwrap()), &exact.unwrap(), mask.name());
        }
        let by_weights = Weights::gradients(&layer, &gradients).0;
        match exact.mask {
            Some(exact) => assert_close(by_weights["log_scale"].as_slice().unwrap(), &exact.into_arrays()[0], "scale"),
            None => assert!(by_weights.is_empty()),
        }
    }
}

/// Checks that two passes give the same outputs, and the same gradients of `inputs` and of a module's weights.
fn assert_same<const D: usize>(pair: [&dyn Fn() -> Tensor<D>; 2], inputs: &[&Tensor<2>], module: &impl Module) {
    let [got, exact] = pair.map(|forward| {
        let out = forward();
        let gradients = (out.clone() * leaf(&numbers(&out.dims(), 5))).sum().backward();
        let of_weights =
            Weights::gradients(module, &gradients).0.into_values().map(|gradient| gradient.into_iter().collect());
        let of_inputs = inputs.iter().map(|x| values(x.grad(&gradients).unwrap()));
        [values(out)].into_iter().chain(of_inputs).chain(of_weights).collect::<Vec<_>>()
    });
    assert_eq!(got.len(), exact.len());
    got.iter().zip(&exact).enumerate().for_each(|(at, (got, exact))| assert_close(got, exact, &at.to_string()));
}

#[test]
fn fused_layers_match_burns_own_operations() {
    let layers = (LayerNorm::new(7, &device()), Mlp::new([7, 19, 7], &device()));
    let mut weights = Weights::of(&layers);
    weights.0.values_mut().zip(1..).for_each(|(array, seed)| *array = numbers(array.shape(), seed));
    let (layers, x) = (weights.load(layers).unwrap(), leaf::<2>(&numbers(&[7, 130], 0)));
    let linear = |layer: &Linear, x: Tensor<2>| {
        x.matmul(layer.weight.val().transpose()) + layer.bias.as_ref().unwrap().val().unsqueeze()
    };
    let plain = || {
        let centred = x.clone().transpose() - x.clone().transpose().mean_dim(1);
        let standard = centred.clone() / (centred.square().mean_dim(1) + 1e-5).sqrt();
        let hidden =
            linear(&layers.1.fc1, standard * layers.0.weight.val().unsqueeze() + layers.0.bias.val().unsqueeze());
        x.clone().transpose() + linear(&layers.1.fc2, activation::gelu_approximate(hidden))
    };
    let fused = || layers.1.fused(x.clone().transpose(), Some(&layers.0), Some(x.clone().transpose())).unwrap();
    assert_same([&fused, &plain], &[&x], &layers);
}

#[test]
fn a_tensor_that_is_read_many_times_sums_its_gradients() {
    let (layer, x) = (Linear::new(7, 7, &device()), leaf::<2>(&numbers(&[11, 7], 0)));
    let plain =
        |x: Tensor<2>| x.matmul(layer.weight.val().transpose()) + layer.bias.as_ref().unwrap().val().unsqueeze();
    // The hidden tensor is read twice by one of our nodes, once by another, and in between by one of Burn's.
    let network = |linear: &dyn Fn(Tensor<2>, Tensor<2>) -> Tensor<2>| {
        let hidden = linear(x.clone(), x.clone());
        let first = linear(hidden.clone(), hidden.clone());
        linear(hidden.clone(), first * hidden.tanh())
    };
    let fused = || network(&|x, residual| layer.fused(x, None, Some(residual)).unwrap());
    assert_same([&fused, &|| network(&|x, residual| plain(x) + residual)], &[&x], &layer);
}

#[test]
fn new_weights_fill_their_bound_and_differ() {
    let [first, second] = [(); 2].map(|()| Weights::of(&Linear::new(64, 50, &device())).0.remove("weight").unwrap());
    assert!(first.iter().all(|x| x.abs() <= 0.125) && (first.std(0.0) * 3f32.sqrt() - 0.125).abs() < 0.006);
    assert_ne!(first, second);
}

#[test]
fn pooling_and_the_loss_match_burns_own_operations() {
    let (x, ends, none) = (leaf::<2>(&numbers(&[6, 3], 1)), [1, 4, 6], None::<Linear>);
    let runs = || [(0, 1), (1, 3), (4, 2)].map(|(start, length)| x.clone().narrow(0, start, length));
    let plain = || Tensor::cat(runs().map(|run| run.clone().max_dim(0) + run).into(), 0);
    assert_same([&|| unpool(max_pool(x.clone(), &ends).unwrap(), &ends, x.clone()).unwrap(), &plain], &[&x], &none);

    let (targets, weights) = ([Some(2), None, Some(0), Some(0), None, Some(1)], [0.5, 1.0, 3.0]);
    let share = |(row, class): (usize, usize)| {
        targets[row].map_or(0.0, |target| {
            weights[usize::from(target)] / 5.0 * (0.1 + 0.7 * f32::from(usize::from(target) == class))
        })
    };
    let plain =
        || -(activation::log_softmax(x.clone(), 1) * leaf(&Array2::from_shape_fn((6, 3), share).into_dyn())).sum();
    assert_same([&|| cross_entropy(x.clone(), &targets, &weights, 0.3).unwrap(), &plain], &[&x], &none);
    assert_eq!(values(cross_entropy(x, &[None; 6], &weights, 0.0).unwrap()), [0.0]);
}

#[test]
fn softmax_under_string_matches_turning_first() {
    let mut layer = SoftmaxAttention::new(12, 2, &device()).unwrap();
    layer.rotary =
        Some(saved().under("string.weights.rotary").load(Rotary::string(2, 6, 3, 100.0, &device()).unwrap()).unwrap());
    layer.qkv.bias = None;
    let (x, index) =
        (leaf::<2>(&saved().0["x"]), PointIndex::new(wide::<Ix2>(&saved().0["positions"]).view()).unwrap());
    let plain = || {
        let [q, k, v] =
            [0, 12, 24].map(|start| layer.qkv.forward(x.clone()).unwrap().narrow(1, start, 12).reshape([18, 2, 6]));
        let [q, k] = [q, k].map(|x| layer.rotary.as_ref().unwrap().turn(x, &index).unwrap().swap_dims(0, 1));
        let out = activation::softmax(q.matmul(k.transpose()) / 6f32.sqrt(), 2).matmul(v.swap_dims(0, 1));
        layer.proj.forward(out.swap_dims(0, 1).reshape([18, 12])).unwrap()
    };
    assert_same([&|| layer.forward(x.clone(), &index).unwrap(), &plain], &[&x], &layer);
}

#[test]
fn turned_values_leave_a_lone_token_as_it_was_and_turn_another() {
    let (rotary, x) = (Rotary::new(Rope::default()).rotate_values(true), leaf::<3>(&numbers(&[1, 2, 6], 0)));
    let [here, there] = [[3.0, 1.0, 2.0], [0.0; 3]].map(|position| PointIndex::new(aview2(&[position])).unwrap());
    let from = |queries| rotary.attention([x.clone(), x.clone(), x.clone()], (queries, &here)).unwrap();
    assert_same([&|| from(&here), &|| x.clone() * 1], &[], &None::<Linear>);
    assert_close(&values(from(&there)), &values(rotary.turn(x.clone(), &here).unwrap()), "from the origin");
}

fn radial_layer(entry: f64, device: &Device) -> RelFlexAttention {
    let mask = Mask::radial(Array2::from_elem((2, 6), entry).view(), 9.0 * entry).unwrap();
    RelFlexAttention::new(12, RelFlex::new(&mask, 2, device).unwrap(), device).unwrap()
}

fn index() -> PointIndex {
    PointIndex::new(wide::<Ix2>(&saved().0["positions"]).view()).unwrap()
}

#[test]
fn checkpointing_and_strides_change_no_gradient() {
    let weights = Weights::of(&radial_layer(1.0, &device()));
    let gradients = |device: Device, is_strided: bool| {
        let layer = weights.load(radial_layer(1.0, &device)).unwrap();
        let x = Tensor::<2>::from_data(leaf::<2>(&numbers(&[14, 18], 0)).into_data(), &device).require_grad();
        let view = x.clone().tanh().transpose().narrow(1, 1, 12).flip([0]);
        let residual = x.clone().narrow(0, 0, 1).narrow(1, 3, 12).expand([18, 12]);
        let [view, residual] =
            [view, residual].map(|tensor| if is_strided { tensor } else { Tensor::cat(tensor.chunk(2, 0), 0) });
        let gradients = (layer.fused(view, &index(), None, Some(residual)).unwrap() * 2.0_f32).tanh().sum().backward();
        let of_weights = Weights::gradients(&layer, &gradients).0.into_values().flatten();
        of_weights.chain(values(x.grad(&gradients).unwrap())).collect::<Vec<_>>()
    };
    let exact = gradients(device(), false);
    assert_close(&gradients(device(), true), &exact, "strides");
    assert_close(&gradients(device().gradient_checkpointing(), true), &exact, "checkpointing");
}

#[test]
fn records_restore_a_layer_and_its_reach_is_never_learned() {
    let (first, x) = (radial_layer(1.0, &device()), || leaf::<2>(&saved().0["x"]));
    let second = radial_layer(0.5, &Device::flex()).load_record(first.clone().into_record());
    let second = Weights::of(&second).load(second).unwrap().train().unfreeze();
    let out = second.forward(x(), &index()).unwrap();
    assert_eq!(values(out.clone()), values(first.forward(x(), &index()).unwrap()));
    let names = Vec::from_iter(Weights::gradients(&second, &out.sum().backward()).0.into_keys());
    assert_eq!(names, ["mask.table", "proj.bias", "proj.weight", "qkv.bias", "qkv.weight"]);
}

#[test]
fn burns_own_column_layout_takes_pytorchs_weights() {
    let config = burn::nn::LinearConfig::new(2, 2).with_bias(false).with_layout(burn::nn::LinearLayout::Col);
    let named = |array: Array2<f32>| Weights([("weight".into(), array.into_dyn())].into());
    let weights = named(array![[1.0, 2.0], [3.0, 4.0]]);
    let layer = weights.load(config.init(&device())).unwrap();
    let out = layer.forward(leaf::<2>(&array![[1.0, 10.0]].into_dyn()));
    assert_eq!((values(out.clone()), Weights::of(&layer)), (vec![21.0, 43.0], weights));
    assert_eq!(Weights::gradients(&layer, &out.sum().backward()), named(array![[1.0, 10.0], [1.0, 10.0]]));
}

#[test]
fn a_class_that_is_ruled_out_costs_nothing() {
    let logits = leaf::<2>(&array![[0.0, f32::NEG_INFINITY, 0.0]].into_dyn());
    assert_close(&values(cross_entropy(logits, &[Some(0)], &[1.0; 3], 0.0).unwrap()), &[2f32.ln()], "loss");
}

#[test]
fn bad_arguments_are_named() {
    let (x, layer) = (|| leaf::<2>(&numbers(&[4, 3], 0)), || Linear::new(5, 2, &device()));
    let mut spare = Weights::of(&layer());
    spare.0.insert("gain".into(), numbers(&[1], 0));
    let [mut narrow, mut turning] = [(); 2].map(|()| radial_layer(1.0, &device()));
    (narrow.qkv, turning.rotary) =
        (Linear::new(12, 7, &device()), Some(Rotary::new(Rope::default()).rotate_values(true)));
    let [mut relative, mut masked] = [(); 2].map(|()| radial_layer(1.0, &device()));
    (relative.rotary, relative.relative_rotary) = (Some(Rotary::new(Rope::default())), true);
    (masked.mask, masked.extra_tokens) = (masked.mask.key_mask(vec![true; 3]), [1, 1]);
    let header = br#"{"a":{"dtype":"F32","shape":[0,4611686018427387904,8],"data_offsets":[0,0]}}"#;
    for (error, message) in [
        (narrow.forward(leaf(&saved().0["x"]), &index()).err(), "`qkv` has shape [7, 12]"),
        (turning.forward(leaf(&saved().0["x"]), &index()).err(), "`rotary` is set to rotate values"),
        (Weights::from_safetensors(&[&(header.len() as u64).to_le_bytes()[..], header].concat()).err(), "in \"a\""),
        (relative.forward(leaf(&saved().0["x"]), &index()).err(), "`features` is Relu; expected Elu"),
        (masked.forward(leaf(&saved().0["x"]), &index()).err(), "`key_mask` has 3 entries"),
        (radial_layer(1.0, &device()).key_heads(3).err(), "`key_heads` is 3"),
        (cross_entropy(x(), &[None; 4], &[-1.0; 3], 0.0).err(), "`weights` is -1"),
        (cross_entropy(x(), &[None; 4], &[1.0; 3], 2.0).err(), "`smoothing` is 2"),
        (layer().forward(x()).err(), "`x` has shape [4, 3]; expected [4, 5]"),
        (LayerNorm::new(3, &device()).forward(x().cast(burn::tensor::DType::F16)).err(), "`x` is F16"),
        (max_pool(x(), &[2, 2, 4]).err(), "`ends` is 2 at [1]"),
        (cross_entropy(x(), &[Some(3); 4], &[1.0; 3], 0.0).err(), "`targets` is 3"),
        (SoftmaxAttention::new(10, 3, &device()).err(), "`channels` is 10"),
        (RelFlex::new(&Mask::gaussian([1.0; 3]).unwrap(), 2, &device()).err(), "expected 1 or 2 heads"),
        (Weights::default().load(layer()).err(), "no \"weight\""),
        (spare.load(layer()).err(), "\"gain\""),
        (Weights::from_safetensors(b"text").err(), "a safetensors file"),
    ] {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(message)), "{error:?}");
    }
}

#[test]
fn urope_learns_depths_under_shared_key_heads() {
    let (anchors, rig, grad_out) = (Anchors::new([2.0, 6.0]).unwrap(), cameras(), numbers(&[18, 4, 8], 4));
    let qkv = [(4, 1), (2, 2), (2, 3)].map(|(heads, seed)| numbers(&[18, heads, 8], seed));
    let depths = numbers(&[18, 4], 5).mapv(|x| if x < -0.8 { 0.0 } else { 3.0 + x });
    let (tensors, learned) = (qkv.each_ref().map(leaf::<3>), leaf::<2>(&depths));
    let out = URope::new(anchors.clone()).depths(learned.clone()).attention(tensors.clone(), &rig).unwrap();
    let (qkv, depths) = (qkv.each_ref().map(wide::<Ix3>), wide::<Ix2>(&depths));
    let (qkv, urope) = (qkv.each_ref().map(|x| x.view()), geoattn::URope::new(&anchors).depths(depths.view()));
    assert_close(&values(out.clone()), &reference::urope_attention(qkv, &rig, &urope).unwrap(), "out");
    let (gradients, wanted) = ((out * leaf(&grad_out)).sum().backward(), Wanted::K | Wanted::DEPTHS);
    let exact = reference::urope_attention_backward(qkv, &rig, &urope, wide(&grad_out).view(), wanted).unwrap();
    assert_close(&values(tensors[1].grad(&gradients).unwrap()), &exact.k.unwrap(), "k");
    assert_close(&values(learned.grad(&gradients).unwrap()), &exact.depths.unwrap(), "depths");
}

#[test]
fn rotary_attention_takes_all_three_masks() {
    let index = PointIndex::packed(wide::<Ix2>(&numbers(&[9, 2], 1)).view(), &[4, 9]).unwrap();
    let (table, padding) =
        (wide::<Ix3>(&numbers(&[2, 9, 9], 2)).mapv(|x| x > -0.5), Vec::from_iter((0..9).map(|key| key != 5)));
    let (x, rope) = (numbers(&[9, 2, 4], 3), Rope::default());
    let (rotary, v) = (Rotary::new(rope.clone()).causal(true).attn_mask(table.clone()), leaf::<3>(&x));
    let out = rotary.key_mask(padding.clone()).attention([leaf(&x), leaf(&x), v.clone()], &index).unwrap();
    let (attention, exact) = (geoattn::RopeAttention::new(&rope).causal(true).key_mask(&padding), wide::<Ix3>(&x));
    let (attention, qkv) = (attention.attn_mask(table.view().insert_axis(Axis(0))), [exact.view(); 3]);
    assert_close(&values(out.clone()), &reference::rope_attention(qkv, &index, &attention).unwrap(), "out");
    let by = reference::rope_attention_backward(qkv, &index, &attention, exact.view(), Wanted::V).unwrap();
    assert_close(&values(v.grad(&(out * leaf(&x)).sum().backward()).unwrap()), &by.v.unwrap(), "v");
}
