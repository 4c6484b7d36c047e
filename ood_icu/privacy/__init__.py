"""Statistical disclosure control: what a report, a summary or W&B may show.

A *cell* is a set of stays whose counts are shown, such as a site, a subgroup, a period or a band of
scores. A reader can add and subtract cells, so with k = `privacy.min_stays` these rules hold:

- No cell, and no difference of two, has fewer than k patients.
- No sum or difference of any number of cells isolates fewer than k/2. If one isolated j patients,
  their leverages in the matrix of stays by cells would add up to 1 or more, so one patient's would
  be at least 1/j. A cap on leverage therefore proves the rule.
- Nothing joins scores with outcomes where only a few patients had the event, or did not.

`policy.DisclosureControl` holds k, and no code outside this package compares a count with it.
`suppression.suppress_small_cells` applies the first two rules, and `policy` the third.
"""
