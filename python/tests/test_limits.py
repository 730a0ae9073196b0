"""Input past the limits is refused at once, and the interpreter lives. Expanded tensors make it cost nothing."""

import re
import sys
from pathlib import Path

import geoattn
import pytest
import torch
from geoattn import _core, _limits, masks
from support import cameras, normal, rig, run

# Past any address space, whatever the system's policy of promising memory.
VAST = 1 << 55
POINTS, MASK, (INTRINSICS, POSES) = (1 << 28) + 1, masks.Gaussian(1), rig(1, 1)
X, POSITIONS = normal(4, 1, 8).float(), normal(4, 3)


def ones(*shape, dtype=torch.float32):
    return torch.ones((), dtype=dtype).expand(shape)


def attend(q=X, v=X, positions=POSITIONS, mask=MASK, **options):
    return geoattn.relflex_attention(q, q, v, positions, mask, **options)


LIMITS = {
    "`positions` has a cloud of 268435457 points": lambda: geoattn.PointIndex(ones(POINTS, 3)),
    "`positions` has a cloud of 268435458": lambda: attend(positions=ones(POINTS + 5, 3), offsets=[4, POINTS + 5]),
    "`key_positions` has a cloud of 268435457": lambda: attend(key_positions=ones(POINTS, 3)),
    "`positions` has a cloud of 536870914": lambda: geoattn.rope(ones(1, 1, 2 * POINTS, 8), ones(1, 2 * POINTS, 3)),
    "`patches` has 10000000000 tokens": lambda: cameras(INTRINSICS, POSES, patches=(100_000, 100_000)),
    "at most 65536 views": lambda: cameras(INTRINSICS, POSES.expand(1, 65_537, 4, 4)),
    "`q` has shape [4, 1, 257]": lambda: attend(q=ones(4, 1, 257)),
    "`q` has shape [4, 1, 300]": lambda: geoattn.rope_attention(*[ones(4, 1, 300)] * 3, POSITIONS, dropout_p=0.1),
    "4096": lambda: attend(features=geoattn.Favor(4097)),
    "`seed` is 9223372036854775808": lambda: attend(features=geoattn.Favor(4, 1 << 63)),
    "`count` is 1000000000000": lambda: geoattn.Anchors.log(1, 2, 10**12),
    "`count` is 1000000000000000000000": lambda: geoattn.Anchors.log(1, 2, 10**21),
    "`depths` is 4097": lambda: geoattn.Anchors([1] * 4097),
    "`axes` is 1000000000000": lambda: masks.Custom.from_function(torch.exp, 1.0, axes=10**12),
}
MEMORY = {
    "the output": lambda: attend(v=ones(4, 1, VAST)),
    "the output would take": lambda: geoattn.fast_mult(ones(0, VAST, 1), POSITIONS[:0], MASK),
    "a copy of the geometry": lambda: masks.Radial(ones(VAST, dtype=torch.float64), 1),
    "`heads` and `axes`": lambda: masks.Spectral.paper(VAST),
    "the positions for all `heads`": lambda: geoattn.lift(cameras(INTRINSICS, POSES), [1], VAST),
    "the views of `poses`": lambda: cameras(INTRINSICS, POSES.expand(VAST, 1, 4, 4)),
    "the rays of the `patches`": lambda: cameras(INTRINSICS, POSES.expand(1 << 16, 1, 4, 4), patches=(1 << 14,) * 2),
}


@pytest.mark.parametrize("message", [*LIMITS, *MEMORY])
def test_refusal(message):
    with pytest.raises(ValueError if message in LIMITS else MemoryError, match=re.escape(message)):
        (LIMITS | MEMORY)[message]()


def test_the_limit_on_points_is_the_cores():
    _core.Index(ones(_limits.MOST_POINTS, 0).double().numpy(), None, False)
    with pytest.raises(ValueError, match=f"at most {_limits.MOST_POINTS} in one cloud"):
        _core.Index(ones(_limits.MOST_POINTS + 1, 0).double().numpy(), None, False)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_running_out_of_memory_raises_wherever_it_happens():
    refusals = re.findall(r"had room after (\d+) refusals", run(Path(__file__).with_name("starving.py")))
    assert len(refusals) == 3 and int(refusals[0]) > 2
