"""`python -m kasr`."""

from kasr.cli import main

main()
