"""One file per command: parse, call one function, print. Heavy imports wait until a command runs."""
