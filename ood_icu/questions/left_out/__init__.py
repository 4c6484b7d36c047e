"""Which rows could not be judged, and at which sites?"""
