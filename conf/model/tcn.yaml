# A temporal convolutional network over the hours.
_target_: ood_icu.models.tcn.Tcn
layers: 3 # residual blocks of two convolutions
hidden: 32
embedding: 16
kernel_size: 3
dropout: 0.1 # after each convolution
batch_size: 64
learning_rate: 0.001
ensemble: 1 # how many seeds to average
