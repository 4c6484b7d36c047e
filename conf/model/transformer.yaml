# A Transformer encoder over the hours.
_target_: ood_icu.models.transformer.Transformer
layers: 2
hidden: 32 # a multiple of heads
embedding: 16
heads: 2
dropout: 0.1 # within each layer
batch_size: 64
learning_rate: 0.001
ensemble: 1 # how many seeds to average
