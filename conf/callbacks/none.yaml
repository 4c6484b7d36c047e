# None of your own. Add one with +callbacks.NAME._target_=MODULE.CLASS.
{}
