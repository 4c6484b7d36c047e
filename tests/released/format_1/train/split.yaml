# The data is simulated.
train:
- H1
- H2
- H4
val: []
test:
- H3
