# The paper's small model.
_target_: ood_icu.models.gru.Gru
layers: 1
hidden: 32
embedding: 16
dropout: 0.0 # of each layer's output
batch_size: 8
learning_rate: 0.001
ensemble: 1 # how many seeds to average
