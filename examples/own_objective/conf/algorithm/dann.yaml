_target_: dann.DANN
strengths: [0.1, 1] # a model is trained for each, and the best on validation is kept
environments: 4 # at most, each giving one batch a step
# The other keys go to the class.
hidden: 32
most_sites: 500
