"""The door for other libraries: check the arguments, build the problem, and return a plain result."""
