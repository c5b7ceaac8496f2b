"""Users' data, seen as blocks of rows. Each storage kind adds its own stages to a program."""
