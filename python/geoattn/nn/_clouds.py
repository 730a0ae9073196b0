"""The layers for clouds of points, under a mask."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from torch import Tensor

from .._masks import Mask, Spectral
from .._points import Offsets, Positions, as_key_points, as_points
from .._ranks import ProcessGroup
from .._relflex import Favor, Settings
from .._rope import as_key_mask
from .._tensors import count
from . import _linear, _softmax
from ._layer import Layer, Step
from ._mask import LearnedMask
from ._rotary import Rotary
from ._sides import ExtraTokens, Sides

Counts: TypeAlias = int | tuple[int, int]


class _CloudLayer(Layer):
    mask: LearnedMask
    rotary: Rotary | None

    def _place(self, mask: Mask, learn_mask: bool, rotary: str | None, axes: int, base: float) -> None:
        size = self.channels // self.heads
        self.mask = LearnedMask(mask, self.heads, learned=learn_mask)
        self.rotary = None if rotary is None else Rotary(rotary, self.key_heads, size, axes=axes, base=base)

    def forward(
        self,
        x: Tensor,
        positions: Positions,
        offsets: Offsets = None,
        *,
        context: Tensor | None = None,
        key_positions: Positions | None = None,
        key_offsets: Offsets = None,
        key_mask: Tensor | None = None,
        extra_tokens: Counts = 0,
        process_group: ProcessGroup | None = None,
    ) -> Tensor:
        """`x` and the result are packed, `[L, channels]`, or stacked, `[B, L, channels]`.

        Args:
            context: The tokens that give the keys and values, in cross attention. Its masked rows may hold anything.
                Those of `x` are still queries, and must be finite.
            extra_tokens: So many class or register tokens lead each cloud. They see, and are seen by, every token of
                their cloud, whatever the mask and the rotation. Their positions must be finite, and play no part. In
                cross attention a pair gives the numbers in `x` and in `context`.

        The other arguments are those of `relflex_attention`.
        """
        step = self._step(
            x,
            positions,
            offsets,
            context=context,
            key_positions=key_positions,
            key_offsets=key_offsets,
            key_mask=key_mask,
            extra_tokens=extra_tokens,
            process_group=process_group,
        )
        return self._run(step)

    def _step(
        self,
        x: Tensor,
        positions: Positions,
        offsets: Offsets = None,
        *,
        context: Tensor | None = None,
        key_positions: Positions | None = None,
        key_offsets: Offsets = None,
        key_mask: Tensor | None = None,
        extra_tokens: Counts = 0,
        process_group: ProcessGroup | None = None,
    ) -> Step:
        q, k, v = self._project(x, context, key_mask)
        queries, keys = as_points(q, positions, offsets), as_key_points(k, key_positions, key_offsets)
        given = extra_tokens if isinstance(extra_tokens, (tuple, list)) else (extra_tokens, extra_tokens)
        counts = [count("extra_tokens", number) for number in given]
        if len(counts) != 2:
            raise ValueError(f"`extra_tokens` is {extra_tokens}; expected a number, or a pair for `x` and `context`")
        if any(counts) and process_group is not None:
            raise ValueError("`extra_tokens` is given beside `process_group`; expected each cloud whole on one rank")
        if self.rotary is not None or any(counts):
            queries, keys = queries.shared(), None if keys is None else keys.shared()
            # The operator would name these faults, but what comes before it indexes by the positions.
            queries.check_rows("x", q, "")
            (queries if keys is None else keys).check_rows("context", k, "" if keys is None else "key_")
            queries.check_clouds(keys)
        extra_queries = extra_keys = ExtraTokens.of(queries, q, counts[0])
        if keys is not None or counts[1] != counts[0]:
            extra_keys = ExtraTokens.of(queries if keys is None else keys, k, counts[1])
        sides = Sides(queries, keys, as_key_mask(key_mask, k), extra_queries, extra_keys, process_group)
        if self.rotary is not None:
            at, keys_at = sides.centred(q)
            sides = sides.turned_by(partial(self.rotary, positions=at, key_positions=keys_at))
        return Step(self._attention(sides), q, k, v)

    def _attention(self, sides: Sides) -> Callable[..., Tensor]:
        raise NotImplementedError


class RelFlexAttention(_CloudLayer):
    """RelFlexformer attention. Its weights are `qkv`, `proj`, and those of `mask`, `rotary`, `q_norm` and `k_norm`.

    Args:
        channels: The width of the input and the output.
        heads: A divisor of `channels`.
        mask: The mask to start from; `layer.mask()` gives it as it now is. Gaussian, Laplace and Poisson masks learn
            `log_scale`, with one for each head even if they start from one number. Radial and Custom masks learn
            `table`, whose entries count by their size. Spectral masks learn `frequencies`, `weights`, and `phases` if
            they were given any.
        qkv_bias: Whether `qkv` has a bias.
        key_heads: A divisor of `heads`, for k and v to have fewer heads than q.
        qk_norm: Whether each head's q and k go through an RMS norm with a learned gain, before they are turned.
        learn_mask: If False, the mask's parameters are buffers.
        rotary: `"pointrope"` or `"string"`, to turn q and k before the feature map. The rotation is then no longer
            relative, so each cloud is centred on its mean for it.
        relative_rotary: Turns φ(q) and φ(k) instead, and in the numerator only, so that only offsets count. It needs
            `features="elu"` and heads of up to 128 channels, and takes three passes in place of one.
        axes: The number of the positions' axes, for `rotary`.
        base: That of `rotary`'s frequencies, in radians a unit of the positions.

    The other options are those of `relflex_attention`.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        mask: Mask,
        *,
        qkv_bias: bool = True,
        key_heads: int | None = None,
        qk_norm: bool = False,
        learn_mask: bool = True,
        rotary: str | None = None,
        relative_rotary: bool = False,
        axes: int = 3,
        base: float = 100.0,
        features: str | Favor = "relu",
        tol: float = 1e-3,
        engine: str = "auto",
    ) -> None:
        super().__init__(channels, heads, qkv_bias, key_heads, qk_norm)
        self._place(mask, learn_mask, rotary, axes, base)
        self.relative_rotary, self.features, self.tol, self.engine = relative_rotary, features, tol, engine
        self._check_rotary()

    def _check_rotary(self) -> None:
        if not self.relative_rotary:
            return
        if self.rotary is None:
            raise ValueError("`relative_rotary` is given without `rotary`; expected 'pointrope' or 'string' there")
        if self.features != "elu":
            reason = "other features can leave a row with a numerator and no denominator"
            raise ValueError(f"`features` is {self.features!r}; expected 'elu' beside `relative_rotary`, as {reason}")
        if (size := self.channels // self.heads) > (most := _linear.MOST_FEATURES // 2):
            raise ValueError(f"`relative_rotary` has {size} channels a head; expected at most {most}")

    def _attention(self, sides: Sides) -> Callable[..., Tensor]:
        self._check_rotary()
        settings = Settings(self.features, self.tol, self.engine, sides.process_group)
        return partial(_linear.attend, sides, self.mask(), settings, self.relative_rotary)


class SoftmaxAttention(_CloudLayer):
    """Softmax attention under a mask. Its weights are those of `RelFlexAttention`, so pretrained softmax weights fit.

    Args:
        mask: As in `RelFlexAttention`, but not Spectral. A Ball's radius is fixed, and not among the weights.
        rotary: `"pointrope"` or `"string"`, to turn q and k. Under softmax that is relative.

    The other arguments are those of `RelFlexAttention` and `softmax_attention`. It takes no `process_group`.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        mask: Mask,
        *,
        qkv_bias: bool = True,
        key_heads: int | None = None,
        qk_norm: bool = False,
        learn_mask: bool = True,
        rotary: str | None = None,
        axes: int = 3,
        base: float = 100.0,
        scale: float | None = None,
        tol: float = 1e-3,
    ) -> None:
        super().__init__(channels, heads, qkv_bias, key_heads, qk_norm)
        if isinstance(mask, Spectral):
            raise ValueError("`mask` is Spectral, which is signed; expected a non-negative one under softmax")
        self._place(mask, learn_mask, rotary, axes, base)
        self.scale, self.tol = scale, tol

    def _attention(self, sides: Sides) -> Callable[..., Tensor]:
        if sides.process_group is not None:
            raise ValueError("`process_group` is given to softmax under a mask; expected each cloud whole on one rank")
        return partial(_softmax.attend, sides, self.mask(), self.scale, self.tol)
