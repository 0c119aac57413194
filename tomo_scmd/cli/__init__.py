"""The command line interface: argument parsing and console output."""
