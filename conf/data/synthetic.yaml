# A simulated cohort with planted differences between sites. It needs no download.
_target_: ood_icu.data.synthetic.Synthetic
sites: 24
stays: 12000  # the exact total; every site has at least 50
seed: 0
shift: 1.0  # scales the planted differences; 0 means that no site differs
hours: null # null is 48, the most
features: paper # or a list of them
