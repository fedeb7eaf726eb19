"""`python -m jaxgp`."""

from jaxgp.cli import main

main()
