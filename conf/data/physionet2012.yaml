# Open ICU stays from one hospital, whose four units are the sites.
_target_: ood_icu.data.physionet2012.PhysioNet2012
root: null # set-a.tar.gz or set-a/, with Outcomes-a.txt, and so on; null downloads them
sets: [a, b, c] # of these, a root's absent ones are skipped
url: https://physionet.org/files/challenge-2012/1.0.0/
cache: null # where downloads are kept; null is the user's cache folder
hours: null # null is 48, the most
features: paper # or all, or a list (docs/reference/cohorts.md)
horizon: ${horizon} # for task=long_stay, in days; null is 14
