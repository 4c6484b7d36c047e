_target_: pooled.Pooled
hidden: 32
dropout: 0.1
batch_size: 64
learning_rate: 0.003
