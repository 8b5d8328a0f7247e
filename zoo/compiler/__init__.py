"""From a bound graph to a program: simplifying, claiming and regions. It is given its backends."""
