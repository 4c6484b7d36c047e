"""What can be said of a site that has scores, and no outcomes yet?"""
