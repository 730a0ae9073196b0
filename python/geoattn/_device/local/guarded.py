"""A forward sum that keeps to its tolerance, as on the CPU: run, rescue the doubtful rows, and check a sample.

A sum whose sample is off is repeated more tightly, and in the end exactly.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ... import _core
from ..._tensors import doubles
from ..call import EPSILON, Call
from .plan import TILE, Picked, Plan
from .sums import Pass, Results, Vectors, run

# The share of its size, in tolerances, that a row's error bound may reach, in attention and in FastMult.
_ROW_SHARE, _NORM_SHARE = 4, 2

# Where more than one row in so many fails, those that only just pass could move the norm, so the share is halved, up to
# three times. Lest a whole crowd fail, that may only multiply the doubtful rows by one number and add another.
_MANY_DOUBTS, _MORE_DOUBTS = 256, (4, 256)

# A value is an outlier if its norm is over so many times the usual one. The bound on a row's error from outliers may
# reach this share of its output, in tolerances.
_OUTLIER, _OUTLIER_SHARE = 8, 1 / 6

# An output under this share of the values' size counts as that size.
_LEAST_OUTPUT = 1e-3

# The boxes under one box.
FAN = 16

# An envelope's entry for a squared distance is the float's leading bits, counted from those of 2⁻¹².
ENVELOPE_SHIFT, ENVELOPE_FIRST = 19, (127 - 12) << 4


class Guarded(NamedTuple):
    call: Call
    query_x: Tensor | None
    key_x: Tensor | None
    key_y: Tensor

    @property
    def _values(self) -> int:
        values: int = self.call.arguments["v"].shape[-1]
        return values

    def __call__(self, plan: Plan) -> tuple[Tensor, Plan, Picked | None]:
        """Each query's sums of y, the plan that was used in the end, and the rows that were rescued."""
        while True:
            sums, rescued = self._sums(plan, None), None
            rows, levels = self._doubtful(plan, sums)
            if len(rows) > 0:
                found = plan.core.rescue(rows.numpy(force=True), doubles(levels.cpu()))
                if isinstance(found, _core.Plan):
                    plan = plan.revised(found, self.call)
                    continue
                rescued = Picked(found, plan.device)
                sums[rescued.among_all] = self._sums(plan, rescued)[rescued.own]
            # Rounded products would hide what a sample looks for.
            refuted = self._refuted(plan, sums) if plan.is_retryable and self.call.products == "full" else []
            if not any(refuted):
                return self._with_nans(plan, sums), plan, rescued
            plan = plan.revised(plan.core.tightened(refuted), self.call)

    def _sums(self, plan: Plan, picked: Picked | None) -> Tensor:
        rows, x = (plan.queries, self.query_x) if picked is None else (picked, picked.take(self.query_x))
        sums = self.key_y.new_zeros(rows.count, self.key_y.shape[1], dtype=self.call.dtype)
        sides = Vectors(rows, x, None), Vectors(plan.keys, self.key_x, self.key_y)
        this = Pass(*sides, Results(y=sums), self._values, plan.profile, False, self.call.products)
        run(self.call.kernels, plan.program() if picked is None else picked.programs[0], this)
        return sums

    def _mean_square(self, plan: Plan, values: Tensor) -> Tensor:
        """Over each job's queries, of `[rows, 1]`."""
        rows = plan.queries
        sums = rows.by_job(torch.cat([values.square(), torch.ones_like(values)], 1) * ~rows.padding, plan.jobs)
        return sums[:, 0] / sums[:, 1]

    def _doubtful(self, plan: Plan, sums: Tensor) -> tuple[Tensor, Tensor]:
        """The rows whose error may be too large for their size. With each comes the level of the mask below which all
        keys together could not move the smallest sum that it may have."""
        if len(plan.cuts.tasks) == 0:
            return sums[:0], sums[:0]
        queries, own = plan.queries, sums[:, self._values].clamp(min=0)
        if self.query_x is None or self.key_x is None:
            query_x, key_x = (~queries.padding).to(self.key_y), self.key_y[:, self._values, None]
            # Squares are taken of shares of the total, so that the units of u do not matter.
            totals = queries.by_job(own, plan.jobs).clamp(min=torch.finfo(own.dtype).tiny)
            sure = totals * self._mean_square(plan, (own / queries.of_job(totals))[:, None]).sqrt()
        else:
            query_x, key_x = self.query_x, self.key_x
            # Where most rows have faded, the outputs are small, and so are the errors that they can bear.
            sure = EPSILON * self._mean_square(plan, (own / (own + EPSILON))[:, None]).sqrt().clamp(_LEAST_OUTPUT, 1)
        bounds = self.call.kernels.bounds(plan.cuts, queries, query_x, _masses(key_x, plan.cuts.children))
        sure, tolerances = queries.of_job(torch.stack([sure, plan.tolerances], 1)).unbind(1)
        share = _NORM_SHARE if self.query_x is None else _ROW_SHARE
        is_doubtful = _beyond(plan, bounds, share * tolerances * (own + sure))
        least = torch.maximum(own + sure - 2 * bounds * is_doubtful, sure)
        # Each kind of the keys' masses, with the least size that a row's sum of them is measured against.
        kinds = [(key_x, least)]
        if self.query_x is not None and (outliers := self._outliers(plan)) is not None:
            masses, value_sizes = (key_x * outliers[0]).to(key_x), outliers[1]
            numerators = sums[:, : self._values].nan_to_num(0, 0, 0).abs().sum(1)
            outputs = (numerators / least / queries.of_job(value_sizes)).masked_fill_(is_doubtful, 0)
            shares = self._mean_square(plan, outputs[:, None]).sqrt().clamp(min=_LEAST_OUTPUT)
            sizes = queries.of_job(shares * value_sizes) * least
            bounds = self.call.kernels.bounds(plan.cuts, queries, query_x, _masses(masses, plan.cuts.children))
            is_doubtful |= bounds > _OUTLIER_SHARE * tolerances * (numerators + sizes)
            kinds.append((masses, sizes))
        rows = is_doubtful.nonzero()[:, 0]
        jobs, picked = queries.jobs[rows // TILE], query_x[rows].float()
        levels = [size[rows] / (picked * plan.keys.by_job(x, plan.jobs)[jobs]).sum(1) for x, size in kinds]
        return rows, torch.stack(levels).nan_to_num_(torch.inf).amin(0) * tolerances[rows] / 4

    def _outliers(self, plan: Plan) -> tuple[Tensor, Tensor] | None:
        """If any key's values are far larger than most: `[rows, 1]`, the norms of those and zero for the others, and
        for each job the root mean square of all norms."""
        keys, norms = plan.keys, self.key_y[:, : self._values].nan_to_num(0, 0, 0).abs().sum(1, dtype=torch.float32)
        columns = [~keys.padding[:, 0], norms > 0, norms.log().nan_to_num_(0, 0, 0), norms]
        counts, nonzero, logarithms, totals = keys.by_job(torch.stack(columns, 1), plan.jobs).unbind(1)
        # A geometric mean is as blind to outliers as a median, and takes no sort.
        is_outlier = norms > keys.of_job(_OUTLIER * (logarithms / nonzero).exp() * nonzero / counts)
        if not is_outlier.any():
            return None
        sizes = totals * (keys.by_job((norms / keys.of_job(totals)).square(), plan.jobs) / counts).sqrt()
        return (norms * is_outlier)[:, None], sizes

    def _refuted(self, plan: Plan, sums: Tensor) -> list[bool]:
        """For each job, whether its outputs are too far from exact ones. Bounds cannot know when values cancel."""
        sample, values, jobs = plan.sample, self._values, plan.jobs
        # The size of the values, by which FastMult's are scaled lest their squares leave the range of a float.
        counts = plan.keys.by_job((~plan.keys.padding[:, 0]).float(), jobs)
        unit = plan.keys.by_job(self.key_y[:, :values].nan_to_num(0, 0, 0).abs().mean(1), jobs) / counts

        def outputs(sums: Tensor, units: Tensor) -> Tensor:
            return sums[:, :values] / (units * (1 if self.query_x is None else sums[:, values] + EPSILON))[:, None]

        ours = outputs(sums, plan.queries.of_job(unit))
        exact = outputs(self._sums(plan, sample), sample.of_job(unit))
        # Entries that a NaN among the inputs has spoilt are left out.
        differences, ours, exact = (x.nan_to_num(0, 0, 0) for x in (ours[sample.origins] - exact, ours, exact))
        squares = [differences.square().mean(1), exact.square().mean(1), torch.ones_like(exact[:, 0])]
        errors, sizes, counts = sample.by_job(torch.stack(squares, 1).masked_fill_(sample.padding, 0), jobs).unbind(1)
        sizes = torch.maximum(sizes / counts, self._mean_square(plan, ours.square().mean(1, keepdim=True).sqrt()))
        least = 0 if self.query_x is None else _LEAST_OUTPUT**2
        tol: float = self.call.arguments["tol"]
        return (errors / counts > (0.75 * tol) ** 2 * sizes.clamp(min=least)).tolist()

    def _with_nans(self, plan: Plan, sums: Tensor) -> Tensor:
        """A NaN shows wherever the dense sum would show it, even if its key was out of every query's reach."""
        poison = plan.keys.by_job(self.key_y, plan.jobs)
        if self.query_x is None or self.key_x is None:
            return sums.add_(plan.queries.of_job(0 * poison))
        poison = poison + plan.keys.by_job(self.key_x, plan.jobs).sum(1, keepdim=True)
        return sums.add_(plan.queries.of_job(0 * poison)).add_(0 * self.query_x.sum(1, keepdim=True))


def _beyond(plan: Plan, bounds: Tensor, allowed: Tensor) -> Tensor:
    """Whether each row's bound exceeds what is allowed or, in a job where many do, comes close to it."""
    queries = plan.queries
    fails = [bounds > allowed / divisor for divisor in (1, 2, 4, 8)]
    counts = queries.by_job(torch.stack([~queries.padding[:, 0], *fails], 1).float(), plan.jobs)
    every, doubts, stricter = counts[:, :1], counts[:, 1:2], counts[:, 2:]
    is_taken = (doubts * _MANY_DOUBTS > every) & (stricter <= doubts * _MORE_DOUBTS[0] + _MORE_DOUBTS[1])
    return fails[0] | (torch.stack(fails[1:], 1) & queries.of_job(is_taken)).any(1)


def _masses(x: Tensor, children: list[Tensor]) -> Tensor:
    """The sum of x under each box."""
    levels = [x, x.view(-1, FAN, x.shape[1]).sum(1)]
    for listed in children:
        levels.append(levels[-1][listed].masked_fill_((listed < 0)[..., None], 0).sum(1))
    return torch.cat(levels)
