"""From a bound graph to a program: passes over graphs, claiming, and the helpers that backends share."""
