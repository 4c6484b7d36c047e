# The site attribute region. environment.by names any other.
by: region
