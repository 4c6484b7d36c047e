"""Cell suppression: which of the groups, thresholds and bins that were asked for may be shown."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.privacy.cells import SiteCells, pool_withheld
from ood_icu.privacy.policy import DisclosureControl, has_enough_events, has_telling_weights
from ood_icu.stats.stays import Array, Stays


class Grouping(NamedTuple):
    """A request to show each group of stays. A stay may be in no group."""

    groups: pd.Categorical
    #: Whether it takes precedence over the calibration curve and the other requests.
    first: bool = False


class Cuts(NamedTuple):
    """A request to show the stays above each threshold. The most wanted come first."""

    thresholds: Sequence[float]
    first: bool = False


class ShownGroups(NamedTuple):
    """What may be shown of a `Grouping`. Each field is null for the stays that it does not hold."""

    #: The cells that their own sites may show.
    groups: pd.Categorical
    #: The further cells that may be shown once added up over sites.
    pooled: pd.Categorical

    @property
    def codes(self) -> Array:
        """Each stay's group, whichever way it is shown, or -1."""
        return np.maximum(self.groups.codes, self.pooled.codes)


Requests = Mapping[Any, Grouping | Cuts]


class Shown(NamedTuple):
    """What may be shown of each request, and of the calibration curves."""

    #: For each `Grouping` its `ShownGroups`, and for `Cuts` a list of thresholds for each site.
    cells: dict[Any, Any]
    #: For each site, the places among its stays of the edges of its calibration curve's bins.
    bin_edges: list[list[int]]


def suppress_small_cells(
    stays: Stays,
    requests: Requests,
    policy: DisclosureControl,
    bins: Array | None = None,
    pools: bool = True,
) -> Shown:
    """What may be shown of the `requests`, and of a calibration curve with `bins` at each site.

    The groups of `stays` are the sites, and the last holds any small sites together. If it `pools`,
    groups that are too small at their sites may be shown added up over sites.
    """
    sites = [SiteCells(stays, site, policy) for site in range(stays.groups)]
    may_cut = has_enough_events(stays)
    # A subgroup compares patients of one site, so the small sites together have none.
    may_group = ~has_telling_weights(stays) & (np.arange(stays.groups) < stays.groups - 1)
    groupings = {key: each.groups for key, each in requests.items() if isinstance(each, Grouping)}
    wanted = {
        key: np.where(may_group[stays.group], groups.codes, -1).astype(int)
        for key, groups in groupings.items()
    }

    def admit(key: Hashable) -> Any:
        request = requests[key]
        if isinstance(request, Cuts):
            return [
                site.admit_thresholds(request.thresholds) if is_allowed else []
                for site, is_allowed in zip(sites, may_cut, strict=True)
            ]
        count = len(request.groups.categories)
        return np.concatenate(
            [
                site.admit_groups(wanted[key][rows], count)
                for site, rows in zip(sites, stays.slices, strict=True)
            ]
        )

    cells = {key: admit(key) for key, request in requests.items() if request.first}
    bin_edges = [
        site.admit_bins(bins[place]) if bins is not None and may_cut[place] else []
        for place, site in enumerate(sites)
    ]
    for key in [*groupings, *requests]:  # the remaining groups take precedence over other cuts
        if key not in cells:
            cells[key] = admit(key)

    at_sites = [cells[key] for key in groupings]
    withheld = [np.where(pools & (cells[key] < 0), wanted[key], -1) for key in groupings]
    pooled = pool_withheld(stays, sites, at_sites, withheld, policy)
    for key, site_codes, pooled_codes in zip(groupings, at_sites, pooled, strict=True):
        cells[key] = _shown_groups(groupings[key], site_codes, pooled_codes)
    return Shown(cells, bin_edges)


def suppress_in_each_batch(
    stays: Stays, batch: Array, requests: Requests, policy: DisclosureControl, has_curve: bool
) -> Shown:
    """`suppress_small_cells` for a report that is made again whenever a site gains a `batch`.

    Two such reports differ by whole batches, so each batch must be safe as a site of its own. A
    group counts only the batches that can show it, and a threshold must pass in every one. Cells
    that move as stays arrive are never shown: bins, curves over thresholds, and pooled cells.
    """
    # A part is one batch of one site.
    part, sites_and_batches = pd.MultiIndex.from_arrays([stays.group, batch]).factorize(sort=True)
    site_of_part = sites_and_batches.get_level_values(0)
    parts = stays.renumbered().regrouped(part, len(site_of_part) + 1)
    part_requests: dict[Hashable, Grouping | Cuts] = {}
    for key, request in requests.items():
        if isinstance(request, Grouping):
            part_requests[key] = request._replace(groups=request.groups[parts.row])
        else:
            part_requests[key] = request if request.first else Cuts([])
    part_cells = suppress_small_cells(parts, part_requests, policy, pools=False).cells

    cells: dict[Hashable, Any] = {}
    for key, request in requests.items():
        if isinstance(request, Grouping):
            codes = part_cells[key].groups.codes[parts.row.argsort()]
            cells[key] = _shown_groups(request.groups, codes, np.full(len(codes), -1))
            continue
        passing: dict[int, set[float]] = {}
        for site, thresholds in zip(site_of_part, part_cells[key], strict=False):
            passing[site] = passing.get(site, set(thresholds)).intersection(thresholds)
        cells[key] = [sorted(passing.get(site, ())) for site in range(stays.groups)]
    has_bin = has_enough_events(stays) & has_curve
    sizes = np.bincount(stays.group, minlength=stays.groups).tolist()
    one_bin = [[0, size] if is_shown else [] for size, is_shown in zip(sizes, has_bin, strict=True)]
    return Shown(cells, one_bin)


def _shown_groups(groups: pd.Categorical, at_sites: Array, pooled: Array) -> ShownGroups:
    return ShownGroups(
        pd.Categorical.from_codes(at_sites, dtype=groups.dtype),
        pd.Categorical.from_codes(pooled, dtype=groups.dtype),
    )
