# The data is simulated.
train:
- H1
- H2
- H4
- H5
- H6
val: []
test:
- H3
