"""Under `torch.func`, in forward mode, to second order and towards ONNX, each operator works or says why not."""

import io

import geoattn
import pytest
import torch
from support import CASES, assert_same, case, normal, results
from torch.autograd import forward_ad

every_operator = pytest.mark.parametrize("name", CASES)


def pairs_of(inputs):
    """Two of each input. The second of the first input differs from the first."""
    return [torch.stack([x, x * (1.01 if at == 0 else 1)]).detach().requires_grad_() for at, x in enumerate(inputs)]


@every_operator
@pytest.mark.parametrize("backend", ["rust", "torch"])
def test_vmap_is_a_loop(name, backend):
    function, inputs = case(name)
    pairs = pairs_of(inputs)

    def loop(*pairs):
        return torch.stack([function(*entry) for entry in zip(*pairs, strict=True)])

    with geoattn.backend(backend):
        assert_same(results(torch.vmap(function), pairs), results(loop, pairs), 1e-6)
        first = torch.vmap(lambda x: function(x, *inputs[1:]))(pairs[0])
        assert_same([first], [loop(*pairs)], 1e-6)


@every_operator
def test_gradients_by_torch_func(name):
    function, inputs = case(name)
    pairs, every = pairs_of(inputs), tuple(range(len(inputs)))

    def loss(*inputs):
        return function(*inputs).square().sum()

    exact = torch.autograd.grad(loss(*inputs), inputs)
    assert_same(torch.func.grad(loss, every)(*inputs), exact, 1e-6)
    assert_same([x[0] for x in torch.vmap(torch.func.grad(loss, every))(*pairs)], exact, 1e-6)
    jacobian = torch.func.jacrev(lambda x: function(x, *inputs[1:]).square().flatten(1).sum(1))(inputs[0])
    assert_same([jacobian.sum(0)], exact[:1], 1e-5)


@every_operator
def test_a_graph_that_is_kept_goes_backward_twice(name):
    function, inputs = case(name)
    loss = function(*inputs).square().sum()
    assert_same(*(torch.autograd.grad(loss, inputs, retain_graph=True) for _ in range(2)))


@every_operator
def test_a_second_derivative_is_an_error(name):
    function, inputs = case(name)
    gradients = torch.autograd.grad(function(*inputs).square().sum(), inputs, create_graph=True)
    with pytest.raises(NotImplementedError, match=r"^geoattn\.\w+ has first derivatives only"):
        gradients[0].sum().backward()
    slope = torch.func.grad(lambda x: function(x, *inputs[1:]).square().sum())
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.func.grad(lambda x: slope(x).sum())(inputs[0])


@every_operator
def test_forward_mode_is_an_error(name):
    function, inputs = case(name)
    *rest, last = (x.detach() for x in inputs)
    with forward_ad.dual_level():
        assert torch.equal(function(*rest, last), function(*inputs))
        with pytest.raises(NotImplementedError, match=r"^geoattn\.\w+ has reverse-mode gradients only"):
            function(*rest, forward_ad.make_dual(last, torch.ones_like(last)))
    with pytest.raises(NotImplementedError, match="reverse-mode gradients only"):
        torch.func.jacfwd(lambda x: function(*rest, x))(last)


@every_operator
def test_batched_gradients_name_what_to_use(name):
    function, inputs = case(name)
    out = function(*inputs)
    with pytest.raises(NotImplementedError, match=r"torch\.func\.jacrev"):
        torch.autograd.grad(out, inputs, normal(2, *out.shape).to(out), is_grads_batched=True)


@every_operator
@pytest.mark.filterwarnings("ignore")
def test_onnx_is_an_error(name, monkeypatch):
    """The newer exporter is `torch.export` while `is_in_onnx_export` holds, and needs a package of its own."""
    function, inputs = case(name)

    class Wrapper(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    with pytest.raises(NotImplementedError, match=r"^geoattn\.\w+ has no form in ONNX"):
        torch.onnx.export(Wrapper(), tuple(inputs), io.BytesIO(), dynamo=False)
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: True)
    with pytest.raises(NotImplementedError, match="has no form in ONNX"):
        torch.export.export(Wrapper(), tuple(inputs), strict=False)
