# @package _global_
# The paper to the letter: Tables 1 and 2, the seed runs and Appendix D.3. The small model ranks.
paper: true
selection: paper
intervals:
  method: percentile
  draws: 500
study:
  models: [large, small]
  paper_splits: true
