# @package _global_
# loho -m +sweep=shards: one stack of folds a job. A plain loho then ranks them from the store.
shard:
  count: 2
hydra:
  sweeper:
    params:
      shard.index: range(${shard.count})
