# An LSTM over the hours.
_target_: ood_icu.models.lstm.Lstm
layers: 1
hidden: 64
embedding: 16
dropout: 0.1 # of each layer's output
batch_size: 64
learning_rate: 0.001
ensemble: 1 # how many seeds to average
